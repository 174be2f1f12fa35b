"""A face's skin tone, as the individual typology angle (ITA; Chardon and others, 1991)."""

import math

import cv2
import numpy as np

from biorestore.face.alignment import Points
from biorestore.images.pixels import Pixels

# Each group's key, title and lowest angle. The first two each join two of the usual classes.
GROUPS = (
    ("light", "Light (ITA over 41°)", 41),
    ("medium", "Intermediate or tan (10° to 41°)", 10),
    ("brown", "Brown (-30° to 10°)", -30),
    ("dark", "Dark (under -30°)", -math.inf),
)
_MIN_CHROMA = 2  # In CIELAB. A grey photograph has no angle.


def typology_angle(face: Pixels, landmarks: Points) -> float:
    """In degrees, from the cheeks' median colour, or NaN. It depends on the lighting too."""
    cheeks = 0.45 * landmarks[:2] + 0.55 * landmarks[3:]
    y, x = np.indices(face.shape[:2]) + 0.5
    radius = max(1, math.dist(landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)) / 6)
    skin = np.any([np.hypot(x - cheek[0], y - cheek[1]) < radius for cheek in cheeks], axis=0)
    if not skin.any():
        return math.nan
    lab = cv2.cvtColor(face.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    lightness, a, b = np.median(lab[skin], axis=0)
    if math.hypot(a, b) < _MIN_CHROMA:
        return math.nan
    # Bluish light gives skin a negative b, which must not change the angle's sign.
    return math.degrees(math.atan2(lightness - 50, abs(b)))


def skin_tone_group(face: Pixels, landmarks: Points) -> str | None:
    angle = typology_angle(face, landmarks)
    return next((key for key, _, lowest in GROUPS if angle > lowest), None)
