import tracewire


@tracewire.function
def read(channel: int, gain: float = 1.0) -> float:
    return CALIBRATION[channel] * gain


@tracewire.function
def channels() -> list[int]:
    """The channels that are calibrated."""
    return sorted(CALIBRATION)


CALIBRATION = {0: 0.5, 1: 1.25, 2: 3.3}
