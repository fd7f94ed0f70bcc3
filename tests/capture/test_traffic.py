"""From the relay's copies to events and rows, on a made-up clock."""

import gzip
import itertools
import json
import os.path
import random

import pytest

from phasescope.capture import conversations, prefixes
from phasescope.capture.prefixes import BLOCK_TOKENS
from phasescope.capture.tap import Copies, Seen
from phasescope.capture.trace_file import TraceFile
from phasescope.capture.traffic import Traffic
from phasescope.events import Ended, Notice, Served
from phasescope.wire.api import Dialect
from phasescope.wire.apis import APIS
from tests.wire.streams import DONE, REPLIES, chunk, data, named

CHAT = "/v1/chat/completions"


def words(count, seed=0):
    """This test's server counts a token for each."""
    rng = random.Random(seed)
    return "".join(" " + "".join(rng.choices("abcdefgh", k=5)) for _ in range(count))


TOOL = {"name": "read", "description": words(210)}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def stream(text, tokens, cached=None, **delta):
    usage = {"prompt_tokens": tokens, "completion_tokens": len(text.split()), "cached_tokens": cached}
    return chunk(content=text, **delta) + chunk("stop") + data({"choices": [], "usage": usage}) + DONE


class Application:
    def __init__(self, path):
        self.traffic, self.now_us, self._numbers = Traffic(TraceFile(path)), 0, itertools.count()

    def see(self, seen, connection, content=b""):
        self.traffic.read(Copies(self.now_us, [(seen, connection, self.now_us, content)]))

    def send(self, body, path=CHAT, fields=b""):
        connection = next(self._numbers)
        self.see(Seen.REQUEST_HEAD, connection, b"POST %s HTTP/1.1\r\n%s\r\n" % (path.encode(), fields))
        self.see(Seen.REQUEST_BODY, connection, body if isinstance(body, bytes) else json.dumps(body).encode())
        self.see(Seen.REQUEST_END, connection)
        return connection

    def reply(self, connection, body, status=200, fields=b"", then=Seen.SERVER_LEFT):
        """A second later."""
        self.now_us += 1_000_000
        self.see(Seen.REPLY, connection, b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 %d X\r\n%s\r\n" % (status, fields))
        for start in range(0, len(body), 97):
            self.see(Seen.REPLY, connection, body[start : start + 97])
        self.see(then, connection)

    def ask(self, messages, answer="fine", cached=None, pause_s=0, tokens=None, **body):
        self.now_us += pause_s * 1_000_000
        tokens = tokens or sum(len(str(message["content"]).split()) + 4 for message in messages)
        self.reply(self.send({"messages": messages, **body}), stream(answer, tokens, cached))
        return self.rows[-1]

    @property
    def rows(self):
        return [json.loads(line) for line in self.traffic.trace.path.read_text().splitlines()]

    def events(self, kind):
        return [event for event in self.traffic.outbox.events if type(event) is kind]


@pytest.fixture
def app(tmp_path):
    app = Application(tmp_path / "day.jsonl")
    yield app
    app.traffic.trace.close()


def shared(row, other):
    return BLOCK_TOKENS * len(os.path.commonprefix([row["hash_ids"], other["hash_ids"]]))  # noqa: RUF071


def about(tokens):
    return pytest.approx(tokens, abs=1.5 * BLOCK_TOKENS)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("packed", [False, True])
def test_each_apis_stream_is_read(app, api, packed):
    events, reading = REPLIES[api]
    pack, fields = (gzip.compress, b"Content-Encoding: gzip\r\n") if packed else (bytes, b"")
    body = APIS[api].body("m", [user("hello")], 7, Dialect())
    app.reply(
        app.send(pack(json.dumps(body).encode()), APIS[api].path + "?beta=1", fields),
        pack(b"".join(events)),
        200,
        fields,
    )
    ((ended,), (row,)) = app.events(Ended), app.rows
    assert (ended.outcome, ended.usage, app.events(Notice)) == ("ok", reading.usage, [])
    assert (row["input_length"], row["output_length"]) == (21, 7)
    assert app.traffic.take(app.now_us).outputs.chars.tolist() == [chars for chars, _, _ in reading.outputs]


OPENAI_USAGE = {"prompt_tokens": 21, "completion_tokens": 7}
USAGE = {"input_tokens": 21, "output_tokens": 7}
WHOLE = {
    "chat": {"choices": [{"message": assistant("Hello!"), "finish_reason": "stop"}], "usage": OPENAI_USAGE},
    "completions": {"choices": [{"text": "Hello!", "finish_reason": "stop"}], "usage": OPENAI_USAGE},
    "responses": {"output": [{"type": "message", "content": [{"text": "Hello!"}]}], "usage": USAGE},
    "anthropic": {"content": [{"name": "read", "input": {}}], "stop_reason": "tool_use", "usage": USAGE},
    "ollama": {"message": assistant("Hello!"), "done": True, "prompt_eval_count": 21, "eval_count": 7},
}


@pytest.mark.parametrize("api", APIS)
def test_an_answer_that_is_not_streamed_has_its_lengths_and_no_first_token(app, api):
    request = app.send({"messages": [user("hello")], "stream": False}, APIS[api].path)
    app.reply(request, b"\n" + json.dumps(WHOLE[api], indent=2).encode())
    assert [(row["input_length"], row["output_length"]) for row in app.rows] == [(21, 7)]
    assert [event.outcome for event in app.events(Ended)] == ["ok"]
    assert [event.kind for event in app.events(Notice)] == ["not_streamed"]
    outputs = app.traffic.take(app.now_us).outputs
    assert outputs.chars.tolist() == [6]
    assert outputs.doubt_us[0] >= 1_000_000


def test_lengths_that_the_server_does_not_give_are_estimated_and_marked(app):
    app.reply(app.send({"messages": [user(words(500))]}), chunk(content=" one") * 9 + chunk("stop") + DONE)
    (row,) = app.rows
    assert (row["input_length"], row["output_length"]) == (pytest.approx(500, rel=0.05), 9)
    assert row["estimated"] == ["input_length", "output_length"]
    assert [event.kind for event in app.events(Notice)] == ["estimated_lengths"]


@pytest.mark.parametrize(("prompt", "answer"), [(4_000_000, 900_000), (1, 1)])
def test_counts_that_cannot_be_true_spoil_neither_their_row_nor_the_next(app, prompt, answer):
    counts = data({"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": answer}})
    for seed, usage in enumerate((counts, b"")):
        reply = chunk(content=" one") * 9 + chunk("stop") + usage + DONE
        app.reply(app.send({"messages": [user(words(500, seed))]}), reply)
    assert [(row["input_length"], row["output_length"]) for row in app.rows] == [(pytest.approx(500, rel=0.05), 9)] * 2


def test_the_answers_show_how_the_server_splits_another_language(app):
    """This server takes a token for each character of it."""
    sentence = "почему небо голубое днём "
    answer = b"".join(chunk(content=letter) for letter in sentence * 4) + chunk("stop") + DONE
    for prompt in (sentence * 40, words(500) + sentence * 20):
        app.reply(app.send({"messages": [user(prompt)]}), answer)
    assert [row["input_length"] for row in app.rows] == pytest.approx([1000, 1000], rel=0.07)


@pytest.mark.parametrize(
    ("status", "body", "then", "outcome", "rows"),
    [
        (400, b'{"error": "zebrafish is no prompt"}', Seen.SERVER_LEFT, "http_400", 0),
        (200, data({"error": {"message": "zebrafish"}}), Seen.SERVER_LEFT, "stream_error", 0),
        (200, b"<html>zebrafish", Seen.SERVER_LEFT, "not_read", 1),
        (200, chunk(content="zebrafish"), Seen.SERVER_LEFT, "truncated", 1),
        (200, chunk(content="zebrafish"), Seen.CLIENT_LEFT, "hung_up", 1),
        (200, chunk("stop", content="zebrafish"), Seen.CLIENT_LEFT, "ok", 1),
        (200, chunk(content="zebrafish"), Seen.LOST, "cancelled", 1),
    ],
)
def test_an_ending_quotes_nothing(app, status, body, then, outcome, rows):
    app.reply(app.send({"messages": [user("zebrafish")]}), body, status, then=then)
    assert ([event.outcome for event in app.events(Ended)], len(app.rows)) == ([outcome], rows)
    assert "zebrafish" not in repr(app.traffic.outbox.events)


@pytest.mark.parametrize(
    "body", [b"\xff{", b"[]", b'{"messages":' + b"[" * 5000 + b"]" * 5000 + b"}", b'{"messages": [{"role": {}}, 3]}']
)
def test_a_prompt_that_is_nonsense_keeps_the_servers_counts(app, body):
    app.reply(app.send(body), stream("fine", 300))
    assert [row["input_length"] for row in app.rows] == [300]


def test_a_count_that_cannot_be_true_gives_way_to_the_estimate(app):
    row = app.ask([user(words(100))], tokens=2_000_000_000)
    assert (row["input_length"], row["estimated"]) == (about(100), ["input_length"])


def test_a_routers_name_for_the_replica_is_read(app):
    app.reply(app.send({"messages": [user("hello")]}), stream("fine", 9), fields=b"Target-Pod: pod-7\r\n")
    assert [event.replica for event in app.events(Served)] == ["pod-7"]


def test_conversations_keep_their_pauses_and_share_their_system_prompt(app):
    system = {"role": "system", "content": words(1000)}
    one, two = [system, user(words(200, 1))], [system, user(words(300, 2))]
    first = app.ask(one)
    other = app.ask(two, pause_s=2)
    second = app.ask([*one, assistant("fine"), user(words(400, 3))], pause_s=5)
    assert [(row["timestamp"], row["session_id"], row.get("delay")) for row in app.rows] == [
        (0, 0, None),
        (3000, 1, None),
        (9000, 0, 8000),
    ]
    assert (shared(first, other), shared(first, second)) == (about(1000), about(1200))
    assert shared(first, app.ask(one, model="another")) == 0


def test_tools_are_shared_wherever_the_client_puts_its_cache_marks(app):
    marked = {"cache_control": {"type": "ephemeral"}}
    opening = {"role": "user", "content": [{"type": "text", "text": words(100, 1), **marked}]}
    first = app.ask([opening], tokens=830, system=words(500), tools=[TOOL | marked])
    later = [user(words(100, 1)), assistant("fine"), user(words(200, 2))]
    second = app.ask(later, tokens=1040, system=[{"type": "text", "text": words(500), **marked}], tools=[TOOL])
    other = app.ask([user(words(100, 3))], tokens=830, system=words(500), tools=[TOOL])
    assert [row["session_id"] for row in app.rows] == [0, 0, 1]
    assert (shared(first, second), shared(first, other)) == (about(830), about(730))


def test_the_servers_cached_count_corrects_a_place_between_counted_ones(app):
    first = app.ask([user(words(1000) + words(1000, 1))])
    assert shared(first, app.ask([user(words(1000) + words(1000, 2))], cached=1201)) == about(1200)
    assert shared(first, app.ask([user(words(1000) + words(1000, 3))], cached=3)) == about(1000)  # it was evicted


def test_a_history_that_was_rewritten_is_known_by_its_last_answer(app):
    app.ask([user("It is noon." + words(300))], answer=words(10, 1))
    app.ask([user("It is one." + words(300)), assistant(words(10, 1)), user("And?")], answer="Yes.")
    app.ask([user("An example."), assistant("Yes."), user("Another task.")])
    assert [row["session_id"] for row in app.rows] == [0, 0, 1]
    assert shared(*app.rows[:2]) == 0


def test_agents_with_one_task_stay_apart(app):
    task = [user(words(100))]
    for _ in range(3):
        app.ask(task)
    for number in range(3):
        app.ask([*task, assistant("fine"), user(words(50, number))])
    assert sorted(row["session_id"] for row in app.rows) == [0, 0, 1, 1, 2, 2]


def test_a_stored_response_is_followed_by_its_id(app):
    for name, previous, tokens in (("resp_1", None, 640), ("resp_2", "resp_1", 900)):
        response = {"id": name, "usage": {"input_tokens": tokens, "output_tokens": 100}}
        reply = named("response.output_text.delta", delta="hi") + named("response.completed", response=response)
        app.reply(app.send({"input": "Go on.", "previous_response_id": previous}, "/v1/responses"), reply)
    first, second = app.rows
    assert (second["session_id"], shared(first, second), second["keeps_answer"]) == (0, 640, True)


def test_answers_are_kept_until_the_conversation_branches(app):
    history = [user(words(100))]
    for turn in range(1, 6):
        app.ask(history, answer=words(200, turn))
        if turn != 3:  # that answer is asked for again
            history = [*history, assistant(words(200, turn)), user(words(20))]
    assert [row.get("keeps_answer", False) for row in app.rows] == [False, True, True, False, False]
    assert {row["session_id"] for row in app.rows} == {0}


def test_an_image_counts_as_an_image_and_not_as_its_bytes(app):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 400_000}}
    app.reply(app.send({"messages": [user([image])]}), chunk("stop", content="A fox."))
    assert app.rows[0]["input_length"] < 2000


def test_ids_are_the_same_for_any_text_of_one_shape(tmp_path):
    traces = []
    for seed in (1, 2):
        app = Application(tmp_path / f"{seed}.jsonl")
        app.ask([user(words(300, seed))])
        app.ask([user(words(300, seed) + words(100))])
        traces.append(app.rows)
    assert traces[0] == traces[1]


def test_what_is_remembered_is_bounded_and_a_prefix_in_use_stays(app, monkeypatch):
    monkeypatch.setattr(prefixes, "_REMEMBERED_STRETCHES", 50)
    monkeypatch.setattr(conversations, "_REMEMBERED_MARKS", 5)
    prompts = [[user(words(320) + words(320, number))] for number in range(1, 12)]
    first, *_, last = [app.ask(prompt) for prompt in prompts]
    again = app.ask([*prompts[0], assistant("fine"), user("More.")])
    assert (shared(first, last), shared(first, again)) == (about(320), about(320))
    assert again["session_id"] != first["session_id"]
