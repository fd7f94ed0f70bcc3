"""What to try against each problem. A change that is already made, or that the workload cannot use, gives None."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from phasescope.analysis.diagnosis.evidence import SMALLEST_CHUNK, Evidence, config_as_shown, shows_chunks
from phasescope.analysis.diagnosis.speculation import share_saved_without_drafts
from phasescope.analysis.diagnosis.start import batch_limit_is_a_guess, path_is_slow
from phasescope.analysis.diagnosis.stream import gap_totals
from phasescope.analysis.diagnosis.verdicts import AIMS, Advice, Direction, Stage
from phasescope.analysis.fold.counters import COMFORTABLE_CPU
from phasescope.servers.config import Change, SchedulerConfig
from phasescope.servers.engines import engine_named
from phasescope.servers.simulator import with_switches

_STALLS = "itl_ms.p99"

# A smaller saving is lost in the noise between two runs.
_WORTH_TRYING = 0.15


def advice_for(evidence: Evidence, problem: str, slow: Stage, limit: str | None) -> list[Advice]:
    """The most promising first. `limit` is the SLO limit that was missed."""
    advisor = _Advisor(evidence, AIMS["stream" if problem == "client" else slow])
    gaps = gap_totals(evidence)
    makes_stalls = gaps.interference_stall_us > gaps.interference_us / 2
    if problem == "decode" and limit in ("itl", "stall") and evidence.stream_interval:
        problem = "interval"
    if problem == "interference" and limit not in ("itl", "stall") and (limit or not makes_stalls):
        problem = "slow_with_prefill"
    changes: dict[str, list[Callable[[], Advice | None]]] = {
        "client": [advisor.more_workers],
        "cap": [advisor.higher_cap],
        "overhead": [advisor.shorter_path],
        "buffering": [advisor.no_buffering],
        "prefill": [advisor.prefix_cache, advisor.larger_chunks, advisor.more_compute],
        "prefill_queue": [advisor.prefix_cache, advisor.larger_chunks, advisor.more_replicas],
        "batch_limit": [advisor.higher_batch_limit, advisor.cache_in_case, advisor.prefix_cache, advisor.more_replicas],
        "kv_cache": [advisor.larger_cache, advisor.prefix_cache, advisor.more_replicas],
        "ceiling": [advisor.other_length, advisor.higher_batch_limit, advisor.larger_cache, advisor.more_replicas],
        "step": [advisor.more_replicas],
        "queue": [advisor.more_replicas],
        "decode": [advisor.no_speculation, advisor.lower_batch_limit, advisor.more_replicas, advisor.more_compute],
        "interval": [advisor.shorter_interval, advisor.more_replicas],
        "cache_pressure": [advisor.larger_cache, advisor.batch_that_fits, advisor.more_replicas],
        "interference": [
            advisor.prefix_cache,
            advisor.mixed_chunks,
            advisor.smaller_chunks,
            advisor.more_replicas,
            advisor.separate_workers,
        ],
        # Smaller chunks spread the same prefill over more gaps, which leaves an answer's mean no better.
        "slow_with_prefill": [
            advisor.prefix_cache,
            advisor.larger_chunks,
            advisor.no_speculation,
            advisor.lower_batch_limit,
            advisor.more_replicas,
            advisor.separate_workers,
        ],
    }
    found = [advice for change in changes.get(problem, []) if (advice := change())]
    if found and problem in ("prefill", "prefill_queue", "interference", "slow_with_prefill"):
        found += filter(None, [advisor.room_for_prefixes()])
    if evidence.other_requests and problem not in ("client", "cap", "overhead", "buffering"):
        found.insert(0, advisor.no_other_traffic())
    return list({advice.flag or advice.action: advice for advice in found}.values())  # two may lead to a larger cache


class _Advisor:
    def __init__(self, evidence: Evidence, aim: str) -> None:
        self._evidence = evidence
        self._aim = aim
        self._engine = engine_named(evidence.server)
        self._config = with_switches(config_as_shown(evidence.config, evidence.totals), evidence.setting.simulator)

    def _advice(self, action: str, flag: str | None, direction: Direction, tradeoff: str) -> Advice:
        """For what is no setting of the server."""
        return Advice(action, flag, direction, None, tradeoff, self._aim)

    def _set(
        self, setting: str, direction: Direction, value: float | None, action: str, tradeoff: str, aim: str = ""
    ) -> Advice | None:
        """`value` is for one replica, and None where nothing tells how far to go. The engine may accept less."""
        flag = self._engine.flags.get(setting)
        if flag and value is not None and direction != "on":
            value = flag.nearest(value, self._shown)
            present = getattr(self._shown, setting)
            if present and (value <= present if direction == "raise" else value >= present):
                return None
        change = None if value is None else Change(setting, value)
        advice = Advice(action, None, direction, None, tradeoff, aim or self._aim, change=change)
        if flag is None:
            return advice
        if flag.needs_deployment:
            return replace(advice, action=f"{action} (see {flag.name})")
        if direction == "on":
            return replace(advice, flag=flag.name, direction="off" if flag.turns_off else "on")
        if direction == "raise":
            tradeoff = flag.tradeoff or tradeoff
        tradeoff = "; ".join(filter(None, [tradeoff, flag.caveat]))
        return replace(advice, flag=flag.name, value=value and flag.typed(value, self._config), tradeoff=tradeoff)

    @property
    def _shown(self) -> SchedulerConfig:
        """With the chunk size that the steps showed, where the server reports none."""
        chunk_tokens = _power_of_two_from(self._chunk_tokens) if self._chunked else None
        return SchedulerConfig(chunk_tokens=chunk_tokens).overlaid(self._config)

    @property
    def _chunked(self) -> bool:
        return self._evidence.shows_steps and shows_chunks(self._evidence.steps)

    @property
    def _chunk_tokens(self) -> float:
        """The prompt tokens in a step, where it has any."""
        steps = self._evidence.steps
        return steps.prompt_tokens / max(1, steps.prompt_steps)

    @property
    def _replicas(self) -> int:
        return self._config.replicas or 1

    def more_workers(self) -> Advice:
        client = self._evidence.totals.client
        if client.cpu_us <= COMFORTABLE_CPU * client.worker_us:
            return self._advice("run phasescope on a quieter machine", None, "on", "none for the server")
        return self._advice("add phasescope workers", "--workers", "raise", "each needs a core")

    def higher_cap(self) -> Advice:
        return self._advice("raise phasescope's cap", "--concurrency", "raise", "the queue moves into the server")

    def shorter_path(self) -> Advice | None:
        if self._evidence.buffered:
            return self.no_buffering()
        if not path_is_slow(self._evidence):
            return None
        tradeoff = "the figures then leave out the path that users take"
        return self._advice("test beside the server, without the gateway", None, "off", tradeoff)

    def no_buffering(self) -> Advice:
        action = "turn off the proxy's buffering (nginx: proxy_buffering off; gzip off;)"
        return Advice(action, None, "off", None, "more and smaller packets", _STALLS)

    def no_other_traffic(self) -> Advice:
        return self._advice("test a server that has no other traffic", None, "off", "it takes a server of its own")

    def no_speculation(self) -> Advice | None:
        if (share_saved_without_drafts(self._evidence) or 0) < _WORTH_TRYING:
            return None
        tradeoff = "it may still pay at lighter loads, and on other text"
        return self._advice("turn off speculative decoding", self._engine.speculation_flag, "off", tradeoff)

    def shorter_interval(self) -> Advice:
        action = "lower the server's stream interval, so that each token is sent when it is made"
        return Advice(action, None, "lower", None, "more work for the server's front end", _STALLS)

    def other_length(self) -> Advice:
        action = (
            "repeat this load with prompts four times as long or short, and give both results to `phasescope report`"
        )
        return self._advice(action, None, "on", "one more run; a batch limit stays the same, and a full cache does not")

    def higher_batch_limit(self) -> Advice | None:
        evidence = self._evidence
        limit = evidence.batch_ceiling
        in_flight = (evidence.waits.wait_us + evidence.requests.stream_us) / max(1, evidence.length_us)
        demand = (evidence.setting.concurrency or in_flight) + evidence.other_requests
        value = _power_of_two_from(max(limit + 1, demand / evidence.replicas))
        value = min(value, 4 * _power_of_two_from(limit))  # an overload's backlog says nothing of the right size
        if evidence.kv_usage:
            value = min(value, int(limit / evidence.kv_usage))
        if value <= limit:
            return self.larger_cache()
        tradeoff = "each stream gets slower, and more KV cache is needed"
        value = math.ceil(value / self._replicas)
        if batch_limit_is_a_guess(evidence):
            default = self._engine.assumed(self._config, streams=limit / self._replicas - 1).batch_limit
            if value <= (default or 0):  # that would lower it, if it was never set
                return self._set("batch_limit", "raise", None, "raise the batch limit, if it was lowered", tradeoff)
        return self._set("batch_limit", "raise", value, "raise the batch limit", tradeoff)

    def lower_batch_limit(self) -> Advice | None:
        evidence = self._evidence
        slo = evidence.figures.slo
        batch = evidence.batch_mean
        if batch < 2 or slo is None or slo.misses.get("ttft") or evidence.requests.idle_misses["tpot"]:
            return None  # it trades TTFT for TPOT, which only an SLO with room in the one can ask for
        if evidence.other_requests:  # the batch that the steps show is not the whole
            return None
        value = batch / 2
        idle_ms = evidence.idle and evidence.idle.token_ms
        tpot = evidence.figures.tpot_ms
        limit_ms = slo.limits_ms.get("tpot")
        if idle_ms and limit_ms and tpot and tpot.p95 and tpot.p95 > limit_ms > idle_ms:
            value = 1 + (batch - 1) * (limit_ms - idle_ms) / (tpot.p95 - idle_ms)  # TPOT is about linear in the batch
        tradeoff = "the other requests queue, so TTFT rises and throughput falls"
        value = max(1, int(value / self._replicas))
        return self._set("batch_limit", "lower", value, "lower the batch limit", tradeoff)

    def cache_in_case(self) -> Advice | None:
        return self.larger_cache() if batch_limit_is_a_guess(self._evidence) else None

    def batch_that_fits(self) -> Advice | None:
        value = int(0.9 * self._evidence.batch_mean / self._replicas)
        if value < 1:
            return None
        tradeoff = "requests queue before they start, in place of stalling mid-answer"
        return self._set("batch_limit", "lower", value, "lower the batch limit", tradeoff)

    def larger_cache(self) -> Advice | None:
        config = self._config
        flags = self._engine.flags
        action = "enlarge the KV cache"
        tradeoff = "less memory to spare"
        if config.cache_cap:
            return self._set("cache_cap", "raise", 2 * config.cache_cap, action, tradeoff)
        if config.cache_bytes and "cache_bytes" in flags:
            return self._set("cache_bytes", "raise", 2 * config.cache_bytes, action, tradeoff)
        if "cache_tokens" in flags:
            return self._set("cache_tokens", "raise", config.cache_tokens and 2 * config.cache_tokens, action, tradeoff)
        if more_memory := self._set("memory_share", "raise", config.memory_share and 1, action, tradeoff):
            return more_memory
        action = "spread the model over more GPUs, to make room"
        return self._advice(action, self._engine.compute_flag, "raise", "more hardware")

    @property
    def _misses_prefixes(self) -> bool:
        waits = self._evidence.waits
        return waits.missed_us > _WORTH_TRYING * (waits.overhead_us + waits.prefill_us)

    def prefix_cache(self) -> Advice | None:
        if not self._misses_prefixes:
            return None
        if not self._config.caches_prefixes:
            tradeoff = "cached prefixes take room in the KV cache"
            return self._set("prefix_cache", "on", True, "turn on prefix caching", tradeoff)
        return None if self._evidence.cache_is_nearly_empty else self.room_for_prefixes()

    def room_for_prefixes(self) -> Advice | None:
        """The gauge leaves out the prefixes that no request is using, so even a cache that looks empty may evict."""
        if not (self._misses_prefixes and self._config.caches_prefixes and "memory_share" in self._engine.flags):
            return None
        return None if self._evidence.cache_is_full is None else self.larger_cache()

    def smaller_chunks(self) -> Advice | None:
        tradeoff = "stalls get shorter, but long prompts start later and TPOT may rise"
        if "chunked_prefill" in self._engine.flags:
            if self._chunked or self._config.chunked_prefill:
                return None
            return self._set("chunked_prefill", "on", True, "turn on chunked prefill", tradeoff, _STALLS)
        if not self._mixes_chunks:
            return None  # a prompt's chunks run back to back, so the stall stays as long
        # The budget of a step includes one token for each stream.
        value = _power_of_two_from(max(SMALLEST_CHUNK, 2 * self._evidence.steps.batch_max, self._chunk_tokens / 4))
        if value > min(self._chunk_tokens, self._config.chunk_tokens or math.inf) / 2:
            return None
        return self._set("chunk_tokens", "lower", value, "compute prompts in smaller chunks", tradeoff, _STALLS)

    @property
    def _mixes_chunks(self) -> bool:
        return self._engine.assumed(self._config).mixes_chunks

    def mixed_chunks(self) -> Advice | None:
        if self._mixes_chunks:
            return None
        action = "let streams advance between chunks"
        if self._chunk_tokens < (self._config.chunk_tokens or 0):
            action += ", and then make the chunks shorter than the prompts"
        return self._set("mixed_chunks", "on", True, action, "prompts start a little later", _STALLS)

    def larger_chunks(self) -> Advice | None:
        """Each chunk waits for the streams in its step, and reads the weights once more."""
        steps = self._evidence.steps
        if not (self._chunked and "chunk_tokens" in self._engine.flags):
            return None
        if steps.with_prompt_us - steps.prompt_us < _WORTH_TRYING * steps.with_prompt_us:
            return None
        value = _power_of_two_from(4 * (self._config.chunk_tokens or self._chunk_tokens))
        tradeoff = "each prompt stalls the streams for longer"
        aim = self._aim if self._evidence.figures.slo else AIMS["start"]
        return self._set("chunk_tokens", "raise", value, "compute prompts in larger chunks", tradeoff, aim)

    def separate_workers(self) -> Advice | None:
        if "separate_workers" not in self._engine.flags or self._config.prefill_pool:
            return None
        tradeoff = "more hardware, and the KV cache must cross between them"
        return self._set("separate_workers", "on", True, "run prefill on separate workers", tradeoff)

    def more_replicas(self) -> Advice | None:
        waits = self._evidence.waits
        if waits.alone >= waits.count:
            return None
        advice = self._set(
            "replicas", "raise", 2 * self._replicas * self._evidence.replicas, "add replicas", "more hardware"
        )
        return advice and replace(advice, value=None)  # how many to pay for is the user's choice

    def more_compute(self) -> Advice:
        tradeoff = "more hardware, and each added one gains less"
        return self._advice("give the model more GPUs or cores", self._engine.compute_flag, "raise", tradeoff)


def _power_of_two_from(least: float) -> int:
    return 1 << max(0, math.ceil(math.log2(max(1, least))))
