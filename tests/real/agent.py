"""An application on the official clients: conversations with tools, on one API. Run as `agent.py URL API`.

It needs the packages openai and anthropic, which the project does not install.
"""

import json
import random
import sys

MODEL = "smollm2"
KEY = "sk-zebrafish-0123456789"
SYSTEM = (
    "You are a careful assistant in a zebrafish laboratory. Read a file before you speak of it, and quote the numbers "
    "that you rely on. Never guess at a tank's temperature. If a reading is outside 26 to 29 degrees, say so first. "
    "Keep to plain sentences, and end with what the keeper should do next. Feeding is at eight and at four."
)
TOOLS = [
    {"name": name, "description": meaning, "schema": {"type": "object", "properties": {"path": {"type": "string"}}}}
    for name, meaning in (("read_file", "Gives the text of a file."), ("list_folder", "Names a folder's files."))
]
TASKS = ("Is the first rack too warm?", "Write a note on this week's readings, for a keeper who is new to the job.")


def readings(rng):
    tanks = ({"tank": rng.randrange(99), "celsius": round(rng.uniform(24, 31), 1)} for _ in range(rng.randint(2, 5)))
    return json.dumps(list(tanks))


def chat(url, history, limit, streams):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    functions = [
        {"name": each["name"], "description": each["description"], "parameters": each["schema"]} for each in TOOLS
    ]
    messages = [{"role": "system", "content": SYSTEM}]
    for number, (kind, text) in enumerate(history):
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
        if kind == "tool":
            messages[-1]["tool_calls"] = [call]
        messages.append({"role": kind, "content": text} | ({"tool_call_id": call["id"]} if kind == "tool" else {}))
    tools = [{"type": "function", "function": function} for function in functions]
    options = {"model": MODEL, "messages": messages, "tools": tools, "max_tokens": limit, "temperature": 0}
    if not streams:
        return client.chat.completions.create(**options).choices[0].message.content
    chunks = client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def responses(url, history, limit, streams):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key=KEY)
    items = []
    for number, (kind, text) in enumerate(history):
        if kind == "tool":
            items.append({"type": "function_call", "call_id": f"call_{number}", "name": "read_file", "arguments": "{}"})
            items.append({"type": "function_call_output", "call_id": f"call_{number}", "output": text})
        else:
            part = {"type": "input_text" if kind == "user" else "output_text", "text": text}
            items.append({"type": "message", "role": kind, "content": [part]})
    tools = [
        {"type": "function", "name": each["name"], "description": each["description"], "parameters": each["schema"]}
        for each in TOOLS
    ]
    options = {"model": MODEL, "instructions": SYSTEM, "input": items, "tools": tools, "max_output_tokens": limit}
    if not streams:
        return client.responses.create(**options, temperature=0).output_text
    events = client.responses.create(**options, temperature=0, stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


def messages(url, history, limit, streams):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key=KEY)
    turns = []
    for number, (kind, text) in enumerate(history):
        block = {"type": "text", "text": text}
        if kind == "tool":
            turns[-1]["content"].append({"type": "tool_use", "id": f"call_{number}", "name": "read_file", "input": {}})
            block = {"type": "tool_result", "tool_use_id": f"call_{number}", "content": text}
        turns.append({"role": "assistant" if kind == "assistant" else "user", "content": [block]})
    tools = [
        {"name": each["name"], "description": each["description"], "input_schema": each["schema"]} for each in TOOLS
    ]
    options = {"model": MODEL, "system": SYSTEM, "messages": turns, "tools": tools, "max_tokens": limit}
    options["extra_body"] = {"temperature": 0}
    if not streams:
        return "".join(block.text for block in client.messages.create(**options).content if block.type == "text")
    with client.messages.stream(**options) as stream:
        return "".join(stream.text_stream)


APIS = {"chat": chat, "responses": responses, "anthropic": messages}


def main(url, api):
    """So small a model calls no tool itself, so its answers are given a call."""
    rng = random.Random(0)
    for task in TASKS:
        history = [("user", task)]
        for turn, kind in enumerate(("tool", "tool", "user", "user")):
            answer = APIS[api](url, history, rng.randint(16, 48), streams=turn != 2)
            history += [("assistant", answer or "…"), (kind, readings(rng) if kind == "tool" else "And what next?")]


if __name__ == "__main__":
    main(*sys.argv[1:])
