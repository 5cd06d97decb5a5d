"""Download the local servers in advance: `python -m emsrisk.runtime.servers [kafka]`."""

import argparse
import os
import sys

from emsrisk.runtime.servers.kafka_server import prepare_kafka
from emsrisk.runtime.servers.redis_server import prepare_redis
from schemas.errors import UserError

parser = argparse.ArgumentParser("python -m emsrisk.runtime.servers", description="Download Redis.")
parser.add_argument("kafka", nargs="?", choices=["kafka"], help="also download Kafka and Java")
arguments = parser.parse_args()
exit_code = 0
try:
    prepare_redis()
    if arguments.kafka:
        prepare_kafka()
except UserError as error:
    print(error, file=sys.stderr)
    exit_code = 1
# Skip interpreter finalization, which rattler's threads can crash shortly after a download.
sys.stderr.flush()
os._exit(exit_code)
