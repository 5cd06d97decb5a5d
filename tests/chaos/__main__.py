"""Runs a chaos campaign. If an invariant is violated, keeps the logs and exits with 1."""

import os
import shutil
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from tests.chaos.campaign import ChaosCampaign
from tests.chaos.faults import FAULT_TYPES
from tests.chaos.invariants import count_violations

MIN_EVENT_COUNT = 10_000
# Substrings of log messages in stream.worker and emsrisk_core.resilience.
_ALERT_RECOVERY_MESSAGE = "reloaded from Kafka"
_CRASH_MESSAGE = "after an unexpected error"


def print_report(campaign, result):
    kind_by_alert_id = {alert["alert_id"]: alert["kind"] for alert in result.published_alerts}
    redelivery_count = len(result.published_alerts) - len(kind_by_alert_id)
    log_text = campaign.target.log_path.read_text()
    _print_table(
        "Injected faults",
        {name.replace("_", " "): campaign.injected_fault_counts[name] for name in FAULT_TYPES},
    )
    _print_table(
        "Synthetic workload",
        {
            "events applied, including replays": result.applied_event_count,
            "patients": len(result.histories),
            "visits": result.sent_visit_count,
            "referrals": list(kind_by_alert_id.values()).count("referral"),
            "alerts": len(kind_by_alert_id),
            "alerts redelivered with the same ID": redelivery_count,
            "alert recoveries from Kafka after a rollback": log_text.count(_ALERT_RECOVERY_MESSAGE),
            "case decisions acknowledged": len(result.acknowledged_decisions),
            "poison messages": result.poison_message_count,
            "events acknowledged in embedded mode": result.embedded_acknowledged_count,
            "processes restarted after an unexpected error": log_text.count(_CRASH_MESSAGE),
        },
    )
    samples = sorted(campaign.fault_injector.recovery_samples)
    print(f"\nRecovery seconds after a worker kill (load average, on {os.cpu_count()} cores)")
    print(" ", ", ".join(f"{seconds:.1f} ({load:.1f})" for seconds, load in samples))


def _print_table(title, counts_by_label):
    print(f"\n{title}")
    for name, count in counts_by_label.items():
        print(f"  {name:52}{count:10,}")


def main():
    parser = ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--events", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.faults < len(FAULT_TYPES) or options.events < MIN_EVENT_COUNT:
        parser.error(f"the minimum is --faults {len(FAULT_TYPES)} --events {MIN_EVENT_COUNT}")

    # The user's settings may name real servers and receivers, which faults must not affect.
    for name in [name for name in os.environ if name.upper().startswith("EMSRISK_")]:
        del os.environ[name]
    directory = Path(tempfile.mkdtemp(prefix="emsrisk-chaos-"))
    os.chdir(directory)
    print(f"Seed {options.seed}: {options.faults} faults, {options.events:,} events.")
    print(f"Logs: {directory}")
    campaign = ChaosCampaign(directory, options.seed, options.faults, options.events)
    result = campaign.run_campaign()
    print_report(campaign, result)
    violation_count_by_invariant = count_violations(result)
    _print_table("Invariant violations", violation_count_by_invariant)
    if any(violation_count_by_invariant.values()):
        sys.exit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
