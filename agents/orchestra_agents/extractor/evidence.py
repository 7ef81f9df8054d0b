"""Each field's possible values, and the evidence for each, as named numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from orchestra_agents.extractor.readings import Pointing
from orchestra_agents.forms.anchors import Anchored, Anchors, identity
from orchestra_agents.forms.calls import Filling
from orchestra_agents.forms.fields import FormField

ABSENT = Anchored(None, None)
_MIN_POINTED = 0.05


@dataclass(frozen=True)
class Option:
    anchored: Anchored | None
    """None stands for "a value that is not among the options"."""
    features: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


def options_of(
    field: FormField, anchors: Anchors, fillings: Mapping[str, Filling], pointing: Pointing | None
) -> list[Option]:
    """`fillings` are the model's readings, by name."""
    options: dict[Hashable, Option] = {}

    def features(anchored: Anchored) -> defaultdict[str, float]:
        return options.setdefault(identity(anchored.value), Option(anchored)).features

    absent, other, mentions = features(ABSENT), Option(None), anchors.mentions(field)
    absent["absent"] = other.features["other"] = 1
    absent["absent_unlabelled"] = field.name_terms.isdisjoint(anchors.terms)
    other.features["other_words"] = mentions is None
    distinct = len({identity(mention.value) for mention in mentions or ()})
    for mention in mentions or ():
        features(mention)["named" if field.is_judged else "alone"] = 1 / distinct
    if field.is_judged:
        for value in field.options or (True, False):
            features(Anchored(value, None))["judged"] = 1
    elif mentions == []:
        absent["absent_unmentioned"] = 1

    unfound = []
    for name, filling in fillings.items():
        written, chance = filling.values.get(field.name), filling.chances.get(field.name, 0.0)
        if anchored := anchors.anchor(field, written):
            features(anchored)[f"{name}_judged" if field.is_judged else name] = 1
            features(anchored)[f"{name}_chance"] = chance
        elif written is None:
            absent[f"{name}_omitted"] = 1
        else:
            absent[f"{name}_invented"] = 1
            unfound.append((identity(written), chance))
    if len(unfound) == 2 and unfound[0][0] == unfound[1][0]:  # worked out, it may be, not invented
        other.features["other_insisted"] = min(chance for _, chance in unfound)

    if pointing:
        absent["pointer_absence"] = pointing.absence
        absent["pointer_presence"] = -math.log(max(pointing.absence, 1e-6)) / 7
        for place, chance in pointing.places:
            if chance > _MIN_POINTED and (anchored := anchors.within(field, place)):
                features(anchored)["pointer"] += chance
                features(anchored)["pointer_certain"] += chance * (1 - pointing.absence)

    for option in options.values() if not field.is_judged else ():
        if option.anchored and (span := option.anchored.span):
            option.features["labelled"] = anchors.nearness(field, span)
            if mentions is None:
                option.features["words"] = 1
                option.features["words_share"] = len(span.text) / len(anchors.text)
    return [*options.values(), other]
