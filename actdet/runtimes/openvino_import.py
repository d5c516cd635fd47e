"""OpenVINO, imported without its telemetry.

Importing `openvino` reports the import to an analytics service and stores a tracking id, unless
the `openvino_telemetry` package is missing. So it is made to look missing during that import.
"""

import sys

_telemetry = sys.modules.get("openvino_telemetry")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    import openvino as ov
    from openvino import opset13 as ops
finally:
    del sys.modules["openvino_telemetry"]
    if _telemetry is not None:
        sys.modules["openvino_telemetry"] = _telemetry

__all__ = ["ops", "ov"]
