"""The `budgets` command."""

import json

from tests.support.factories import HARD_PROMPT


def test_budgets_counts_cloud_calls(ivy, configure):
    configure()
    ivy("ask", "-m", "cloud", HARD_PROMPT)
    assert json.loads(ivy("budgets", "--json").stdout)["cloud_calls"] == {"used": 1, "ceiling": 200}
    assert "1 of 200" in ivy("budgets").stdout
