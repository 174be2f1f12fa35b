"""What a finished Gformer needs to know of a frame, besides its weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """All but the first are set on validation people, and compare with a `Pattern`."""

    window_radii: float  # The side of the crops that it trained on.
    min_visible: float  # Below either, a restored iris fails more than it matches, or is empty.
    min_texture: float
    good_focus: float  # From here up, a capture is as sharp as the clean ones.
