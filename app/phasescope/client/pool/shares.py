"""Shares the load out over the workers: their users, a cap's places and a dataset's rows."""

import itertools

from msgspec.structs import replace

from phasescope.client.pool.member import Member
from phasescope.client.pool.messages import GivePlaces, Report
from phasescope.pacing.cap import places_to_move, senders_for
from phasescope.pacing.drive import Drive, Reshare

_RESHARE_AHEAD_US = 500_000  # every worker must have heard of new shares before they apply
_UNREPORTED_S = 1  # the most that a worker's latest report is behind


class Shares:
    def __init__(self, members: dict[int, Member]) -> None:
        """`members` is the pool's own, which changes as workers come and go."""
        self._members = members
        self._drive: Drive | None = None
        self._reshares = 0
        self._needed_under_cap = 1

    @property
    def can_reshare(self) -> bool:
        drive = self._drive
        if drive is None or not self._members:
            return False
        if drive.setting.cap and drive.setting.cap <= len(self._members):  # one more worker would have no place
            return False
        return all(
            report and report.place.drive.serial == drive.serial and not report.awaits_users
            for report in self._current_reports()
        )

    def all_drained(self, serial: int) -> bool:
        return all(report and report.drained == serial for report in self._current_reports())

    def drive(self, drive: Drive) -> None:
        if len(self._members) > 1:
            drive = replace(drive, dataset_rows=self._unread_rows())
        self._drive = drive
        for share, member in enumerate(self._members.values()):
            member.handle.tell(self._share_of(drive, share))

    def admit(self, joining: dict[int, Member], now_us: int) -> None:
        """Makes them members, and gives them their part of the load as it stands."""
        assert self._drive
        place = next(report.place for report in self._current_reports() if report)
        old_senders = self._senders(self._drive)
        self._members.update(joining)
        self._reshares += 1
        cap = self._drive.setting.cap
        if cap:
            self._needed_under_cap = len(self._members)
        for share, member in enumerate(self._members.values()):
            drive = self._share_of(self._drive, share)
            member.handle.tell(Reshare(drive, old_senders, now_us + _RESHARE_AHEAD_US, place, self._reshares))
        numbers = list(self._members)
        moves = places_to_move(cap or 0, old_senders, self._senders(self._drive))
        for (giver, taker), places in moves.items():
            self._members[numbers[giver]].handle.tell(GivePlaces(numbers[taker], places, is_owed=True))

    def pass_places_to(self, number: int, wanted: int) -> None:
        """From the worker with the most to spare."""
        assert self._drive
        senders = list(self._members.values())[: self._senders(self._drive)]
        spare = [(each.report.spare_places, each.handle) for each in senders if each.report]
        places, handle = max(spare, key=lambda each: each[0], default=(0, None))
        if handle and places > 0:
            handle.tell(GivePlaces(number, wanted))

    def _current_reports(self) -> list[Report | None]:
        """Each worker's latest, or None if it has not reported since it got its present share."""
        reports = (member.report for member in self._members.values())
        return [report if report and report.reshares == self._reshares else None for report in reports]

    def _share_of(self, drive: Drive, share: int) -> Drive:
        return replace(drive, share=share, shares=len(self._members), senders=self._senders(drive))

    def _senders(self, drive: Drive) -> int:
        return senders_for(drive.setting, len(self._members), self._needed_under_cap)

    def _unread_rows(self) -> tuple[int, ...]:
        """For each dataset, a row that no worker has reached."""
        members = self._members.values()
        read = [member.report.place.dataset_rows for member in members if member.report]
        if self._drive is None or not read:
            return ()
        ahead = 0
        if not (self._drive.setting.paused or self.all_drained(self._drive.serial)):
            ahead = len(self._members) + round(_UNREPORTED_S * sum(member.requests_s for member in members))
        rows = itertools.zip_longest(*read, self._drive.dataset_rows, fillvalue=0)
        return tuple(max(each) + ahead for each in rows)
