"""What a video may show when it does not show the phrase, beside the actions of Kinetics."""

import itertools

_PLACES = (
    *("a room", "a living room", "a bedroom", "a kitchen", "an office", "a corridor"),
    *("a shop", "a workshop", "a gym", "a street", "a garden", "a field"),
)
_DOINGS = ("stands", "sits", "walks")
_OTHERS = (
    *("a person", "people", "a crowd", "a person talks", "a person lies still"),
    *("a person looks at something", "a person holds something", "a person bends over"),
    *("a person moves their arms", "a person waits", "a person sits on a bed"),
    *("a person sits on a chair", "a person sits at a table", "a person sits on the floor"),
    *("a close-up of a face", "a close-up of hands", "an animal", "a vehicle", "a landscape"),
    *("a sports event", "a cartoon", "a home video", "a dark, blurry video", "nothing happens"),
    *("a black screen", "a blank screen", "a title card with text", "a logo", "static noise"),
    *("surveillance camera footage", "a room seen from above", "a person seen from above"),
    *("furniture", "a floor", "a wall", "a door", "a bed", "a table"),
)

PHRASES = (
    *(f"a person {doing} in {place}" for doing, place in itertools.product(_DOINGS, _PLACES)),
    *(f"{place} with nobody in it" for place in _PLACES),
    *_OTHERS,
)
