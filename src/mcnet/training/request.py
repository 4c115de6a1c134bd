"""A method with its settled settings: all that decides a run but the cohort."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

from mcnet.cohort import Cohort
from mcnet.config.resolving import EarlierModel, likely_steps, resolve, settle
from mcnet.config.run_config import RunConfig
from mcnet.config.settings import NO_BEARING_ON_RESULTS, Settings
from mcnet.config.sizing import Machine
from mcnet.errors import unknown
from mcnet.methods import Method
from mcnet.methods.choosing import find_method, with_settings
from mcnet.storage.files import as_json
from mcnet.validation import field_types, subset, validated_keywords


def takes_unlabelled(method: Method, labelled_patches: int, unlabelled_patches: int) -> bool:
    """Whether any of a method's phases takes unlabelled patches."""
    return any(phase.patches[1] for phase in method.phases(labelled_patches, unlabelled_patches))


@dataclass(frozen=True)
class Request:
    """It becomes a `RunConfig` once it meets a cohort. The folds of a cross-validation share one."""

    method: Method
    recipe: str
    seed: int
    settings: Settings
    """Only what depends on the cohort is still open."""
    machine: Machine
    asked: Settings
    """The part of `settings` that the user or the method's authors gave."""

    @classmethod
    def of(cls, method: Method, recipe: str, seed: int, keywords: Mapping[str, Any], machine: Machine) -> Request:
        """The recipe first, then the authors' changes if it is `authors`, then the keywords.

        Args:
            method: As the user chose it.
            recipe: Its name.
            seed: Of the run.
            keywords: Settings of the recipe and of the method, flat.
            machine: What the network is sized for.
        """
        given = {name: value for name, value in keywords.items() if value is not None}
        changes = dict(method.authors) if recipe == "authors" else {}
        if "minutes" in given:
            changes.pop("steps", None)
        changes |= given
        known = [*field_types(type(method)), *field_types(Settings)]
        for name in (*changes, *keywords):
            if name not in known:
                raise unknown(f"setting of {method.name}", name, known)
        asked = cast(Settings, validated_keywords(Settings, subset(Settings, changes)))
        method = with_settings(method, subset(type(method), changes))
        return cls(method, recipe, seed, settle(recipe, asked, machine), machine, asked)

    @property
    def uses_unlabelled(self) -> bool:
        """Whether any phase takes unlabelled patches."""
        return takes_unlabelled(self.method, self.settings["labelled_patches"], self.settings["unlabelled_patches"])

    def sized_for(self, cohort: Cohort) -> Request:
        """With the network's size, and the method's settings, that the budget, the classes and the masks call for."""
        classes = len(cohort.classes.values)
        settings = settle(self.recipe, self.asked, self.machine, classes)
        method = self.method.for_masks(len(cohort.labelled), cohort.drawing, classes)
        method = method.for_budget(likely_steps(settings, self.machine, classes))
        return replace(self, method=method, settings=settings)

    def suited_to(self, cohort: Cohort) -> Request:
        """Supervised, if the method needs unlabelled scans and the cohort has none."""
        if (
            cohort.unlabelled
            or cohort.partly_labelled
            or not self.uses_unlabelled
            or not self.settings["use_unlabelled"]
        ):
            return self
        return replace(self, method=find_method("supervised"))

    def control(self) -> Request:
        """The same method, network, loss and time without the unlabelled scans."""
        settings = self.settings.copy()
        settings["use_unlabelled"] = False
        return replace(self, settings=settings)

    def resolved(self, cohort: Cohort, earlier: EarlierModel | None = None) -> RunConfig:
        """With the plan for a cohort, or that of the model to start from."""
        return resolve(self.recipe, self.seed, self.settings, cohort, self.machine, earlier)

    def stored(self) -> dict[str, Any]:
        """As JSON values, for the run's folder."""
        settings = {name: value for name, value in self.settings.items() if name not in NO_BEARING_ON_RESULTS}
        chosen = {"method": self.method.name, "recipe": self.recipe, "seed": self.seed}
        return as_json(chosen | {"settings": settings, "method_settings": asdict(self.method)})

    def as_begun(self, stored: Mapping[str, Any]) -> Request:
        """With the settings that `stored` holds, so that a run goes on as it began, on any hardware."""
        own = as_json(asdict(self.method))
        differing = {name: value for name, value in stored["method_settings"].items() if own.get(name, value) != value}
        hardware = {name: value for name, value in self.settings.items() if name in NO_BEARING_ON_RESULTS}
        asked = cast(Settings, validated_keywords(Settings, stored["settings"] | hardware))
        settings = settle(stored["recipe"], asked, self.machine)
        return replace(self, method=with_settings(self.method, differing), settings=settings)
