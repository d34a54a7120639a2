"""Evaluates flags with OpenFeature's OFREP provider. Each argument is FLAG or FLAG=TARGETING_KEY."""

import json
import os
import sys

from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

headers = {"Authorization": f"Bearer {os.environ['FLOODWALL_TOKEN']}"}
api.set_provider_and_wait(OFREPProvider(os.environ["FLOODWALL_URL"], headers_factory=lambda: headers, timeout=30))


def evaluate(argument):
    flag, _, key = argument.partition("=")
    details = api.get_client().get_boolean_details(flag, False, EvaluationContext(key) if key else None)
    return [details.value, details.error_code or details.reason]


print(json.dumps([evaluate(argument) for argument in sys.argv[1:]]))
