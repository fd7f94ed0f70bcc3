"""A recorded run, as if it had been given another SLO."""

from dataclasses import dataclass

from msgspec.structs import replace

from phasescope.batch import Batch
from phasescope.events import Event, LevelBegan, RunInfo, Searched
from phasescope.profile.model import Slo


@dataclass(frozen=True)
class OtherSlo:
    """What is None stays as the run had it. So do the classes' own limits, as under `run --slo`."""

    limits: Slo | None
    attainment: float | None

    def in_info(self, info: RunInfo) -> RunInfo:
        return replace(info, profile=replace(info.profile, slo=self._in_place_of(info.profile.slo)))

    def in_batch(self, batch: Batch) -> Batch:
        """A search's result is left out, since it was found under the old limits."""
        events = [self._in_event(event) for event in batch.events if not isinstance(event, Searched)]
        return Batch(batch.watermark_us, events, batch.outputs)

    def _in_event(self, event: Event) -> Event:
        if not (isinstance(event, LevelBegan) and event.stage.setting.slo):
            return event
        slo = None if self.limits else self._in_place_of(event.stage.setting.slo)
        return replace(event, stage=replace(event.stage, setting=replace(event.stage.setting, slo=slo)))

    def _in_place_of(self, slo: Slo) -> Slo:
        return replace(self.limits or slo, attainment=slo.attainment if self.attainment is None else self.attainment)
