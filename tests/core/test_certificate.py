import json
import math

import numpy as np
import pytest

from robustgen import Certificate


def test_json_is_strict_and_plain():
    certificate = Certificate("loss", np.float32(0.5), "rows", label_cost=math.inf, details={"n": np.int64(3)})
    loaded = json.loads(certificate.to_json(), parse_constant=pytest.fail)
    assert loaded == certificate.to_dict()
    assert (loaded["status"], loaded["value"], loaded["label_cost"], loaded["details"]) == (
        "certificate",
        0.5,
        "inf",
        {"n": 3},
    )


def test_text_states_everything_needed_to_read_it():
    text = str(
        Certificate("loss", 2, "rows", 1, delta=0.001, radius=0.1, space="pixels", assumptions=("A",), estimate=True)
    )
    for part in ("Estimate: loss <= 2", "99.9% confidence", "0.1 in pixels", "assumes       A", "at least      1"):
        assert part in text


def test_infinity_is_vacuous_and_nan_is_refused():
    assert Certificate("loss", math.inf, "rows", estimate=True).status == "vacuous"
    with pytest.raises(ValueError, match="NaN"):
        Certificate("loss", math.nan, "rows")
