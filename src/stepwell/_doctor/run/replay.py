"""Makes the report from a log, as the doctor that wrote it did or would have."""

import math
from pathlib import Path

from stepwell._doctor.diagnose.diagnosis import diagnose
from stepwell._doctor.diagnose.report import Report
from stepwell._doctor.record import log
from stepwell._errors import UsageError


def replay(path: Path, until: float = math.inf) -> Report:
    """Of the last job in the log, with its restarts."""
    earlier, jobs = None, 0
    for record in log.read(path, until):
        if not record.restarts:
            earlier, jobs = None, jobs + 1
        try:
            report = diagnose(record).report.with_earlier(earlier)
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise UsageError(f"--replay: {str(path)!r} holds events that no doctor wrote: {error!r}.") from None
        earlier = report
    if record.restarts:
        report.notes.append(f"Restarts: {record.restarts}.")
    if record.end is None:
        report.notes.append("The log ends while the job was running: it still runs, or it died along with the doctor.")
    if jobs > 1:
        report.notes.append(f"The log holds {jobs} jobs, of which this is the last.")
    return report
