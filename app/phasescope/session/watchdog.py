"""How long the whole server has sent no token although requests were in flight."""

from phasescope.batch import Batch

# Workers report far more often. A batch that spans more means that this machine was suspended or held up.
_LONGEST_USUAL_BATCH_US = 500_000


class Silence:
    """Exact to about one batch, a tenth of a second. Time in which phasescope was not running does not count."""

    def __init__(self) -> None:
        self.last_output_us = -1
        self.current_s = 0.0
        self.longest_s = 0.0  # since the last restart
        self._now_us = 0

    def restart(self) -> None:
        self.current_s = 0.0
        self.longest_s = 0.0

    def add(self, batch: Batch, in_flight: int) -> None:
        span_us = min(batch.watermark_us - self._now_us, _LONGEST_USUAL_BATCH_US)
        self._now_us = batch.watermark_us
        if len(batch.outputs):
            self.last_output_us = int(batch.outputs["at_us"].max())
        if len(batch.outputs) or not in_flight:
            self.current_s = 0.0
        else:
            self.current_s += span_us / 1e6
        self.longest_s = max(self.longest_s, self.current_s)
