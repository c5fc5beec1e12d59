"""Which versions of a model should serve, by its own settings."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from jitney_runtime.config.model_yaml import LatestVersions, ModelConfig
from jitney_runtime.config.overrides import roll_out_overrides, with_overrides
from jitney_runtime.config.spec import Stated, read_settings
from jitney_runtime.core.errors import LoadError
from jitney_runtime.sources.source import Source


@dataclass(frozen=True)
class Listing:
    name: str
    wanted: tuple[Source, ...]  # the highest stable version first, and any canary or shadow last
    present: frozenset[str] = frozenset()
    config: ModelConfig = field(default_factory=ModelConfig)
    label_files: tuple[Path, ...] = ()
    problem: str | None = None  # with the model as a whole, so that which versions are wanted is not known
    older: tuple[Source, ...] = ()  # to fall back on if no wanted version loads, the newest first

    @property
    def steps(self) -> list[str]:
        """The models that it is made of, if it is a pipeline."""
        return [step.model for step in self.config.pipeline]

    def with_problem(self, problem: str) -> "Listing":
        wanted = tuple(replace(each, problem=problem) for each in self.wanted)
        return replace(self, wanted=wanted, problem=problem, older=())


def listing_of(source: Source) -> Listing:
    """Of a model with one version, and no settings to read yet."""
    return Listing(source.name, (source,), frozenset([source.version]), problem=source.problem)


def list_only_version(source: Source) -> Listing:
    """Of a file or an hf:// address. --set may ask it for versions that it lacks, as it may a folder."""
    try:
        config = with_overrides(ModelConfig(), roll_out_overrides(source.overrides))
        return list_versions(source, {source.version: source.path}, Stated(config))
    except LoadError as error:
        return listing_of(replace(source, problem=str(error)))


def list_versions(model: Source, paths: Mapping[str, Path], settings: Stated) -> Listing:
    config, triton = settings.config, settings.triton
    wanted = []
    for version in wanted_versions(config, paths):
        if version in paths:
            wanted.append(replace(model, version=version, path=paths[version]))
        else:
            problem = f"the settings ask for version {version}, which {model.address or model.path} lacks"
            wanted.append(replace(model, version=version, folder=None, problem=problem))
    label_names = [each.label_filename for each in triton.output if each.label_filename] if triton else []
    labels = tuple(model.path / name for name in label_names)
    older = tuple(replace(model, version=version, path=paths[version]) for version in older_versions(config, paths))
    return Listing(model.name, tuple(wanted), frozenset(paths), config, labels, older=older)


def choose_versions(model: Source, present: Collection[str], older: int = 0) -> list[str]:
    config = read_settings(model).config
    return [*wanted_versions(config, present), *older_versions(config, present)[:older]]


def older_versions(config: ModelConfig, present: Collection[str]) -> list[str]:
    """Those that newer ones have displaced. Settings that name their versions allow no others."""
    if isinstance(config.versions, list):
        return []
    return sorted(set(present) - set(wanted_versions(config, present)), key=int, reverse=True)


def wanted_versions(config: ModelConfig, present: Collection[str]) -> list[str]:
    policy = config.versions
    named = map(str, policy) if isinstance(policy, list) else present
    stable = sorted(set(named) - {config.candidate}, key=int, reverse=True)
    if not stable:
        raise LoadError(f"version {config.candidate} is the canary or shadow, so another must be the stable one")
    count = len(stable)
    if isinstance(policy, LatestVersions):
        count = policy.latest
    elif policy == "latest":
        count = 1
    return [*stable[:count], *filter(None, [config.candidate])]
