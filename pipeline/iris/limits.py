"""What a finished Gformer needs to know of a frame, besides its weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """All but the first are set on validation people, and compare with a `Pattern`."""

    window_radii: float  # The side of the crops that it trained on.
    min_visible: float  # Below either, a restored iris fails more than it matches, or is empty.
    min_texture: float
    min_fine_texture: float  # For a pattern that looks in focus, as compressed noise does too.
    good_focus: float  # With both of these, a capture is as good as the clean ones.
    good_texture: float
