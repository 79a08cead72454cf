"""An ablation: what each regularizer adds to a network with none, and what it adds to all the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.sequential import Contrast, Experiment
from regcli.config.load import vary
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.errors import UserError, counted
from regcli.execution.runner import Runner
from regcli.regularizers import Regularizer, applicable_regularizers
from regcli.regularizers.base import Problem
from regcli.store.studies import (
    PILOT_FOLDER,
    AblationStudy,
    Arguments,
    Effect,
    RegularizerEffect,
    RegularizerSummary,
)
from regcli.studies.budget import DEFAULT_MINUTES, Cost, estimate_cost, plan_stages
from regcli.studies.design import FRESH_SEEDS, Design, fix_metric, study_design
from regcli.studies.strengths import candidate_strengths, choose_candidates, weaker_strengths
from regcli.studies.trainer import ArmTrainer
from regcli.studies.workspace import Workspace, open_study

PILOT_SHARE = 0.3  # of the default budget, for choosing strengths

Mode = Literal["alone", "left_out"]
Selection = Mapping[str, Regularizer]  # the regularizers of one arm


@dataclass(frozen=True)
class Subject:
    """A regularizer, or one field of it, and the arms that its effects compare."""

    summary: RegularizerSummary
    arms: dict[Mode, tuple[Selection, Selection]]  # (with it, without it)
    candidates: int = 1  # how many strengths it was chosen from


@dataclass
class Ablation:
    """The parts of one ablation, and its steps."""

    config: Config
    problem: Problem
    in_network: Selection  # the regularizers that are layers of the user's own network
    trainer: ArmTrainer
    pilot: ArmTrainer
    experiment: Experiment
    effects: dict[Contrast, Effect] = field(default_factory=dict)

    def make_config(self, selection: Selection) -> Config:
        """Return the config that has these regularizers and no others, not even among the network's own layers."""
        added = {name: one.model_dump() for name, one in selection.items() if one is not self.in_network.get(name)}
        changes: dict[str, Any] = {"regularizers": added}
        if removed := [name for name in self.in_network if name not in selection]:
            changes["model.strip"] = [*(self.config.model.strip or ()), *removed]
        return vary(self.config, changes, self.problem)

    def add_arm(self, selection: Selection, trainer: ArmTrainer | None = None) -> int:
        # Keeping the best epoch is itself early stopping, so an arm without that regularizer is scored at its last.
        return (trainer or self.trainer).add(self.make_config(selection), at_best="early_stopping" in selection)

    def contrast(self, subject: Subject, *modes: Mode) -> Contrast:
        """Return the subject's effect in one mode, or its mean effect over several."""
        pairs = [(self.add_arm(subject.arms[mode][0]), self.add_arm(subject.arms[mode][1])) for mode in modes]
        distinct = tuple(dict.fromkeys(pairs))
        return Contrast(distinct, 1 / len(distinct), subject.candidates)

    def contrasts(self, subject: Subject) -> list[Contrast]:
        return [*(self.contrast(subject, mode) for mode in subject.arms), self.contrast(subject, *subject.arms)]

    def choose_strengths(self, options: dict[str, list[Regularizer]]) -> list[Subject]:
        """Return a subject for each regularizer, at the strength that did best alone in the pilot runs."""
        groups = [[self.add_arm({name: one}, self.pilot) for one in some] for name, some in options.items()]
        subjects = []
        for (name, some), best in zip(options.items(), choose_candidates(self.pilot, groups, self.experiment.metric)):
            source: Literal["pilot", "usual"] = "pilot" if len(some) > 1 else "usual"
            summary = RegularizerSummary(name=name, setting=some[best].model_dump(), source=source)
            subjects.append(Subject(summary, {"alone": ({name: some[best]}, {})}, len(some)))
        return subjects

    def describe(self, subject: Subject, mode: Mode, effect: Effect | None = None) -> RegularizerEffect:
        contrast = self.contrast(subject, mode)
        runs = [result for number in contrast.arms for result in self.trainer.results[number]]
        return RegularizerEffect(
            **dict(effect or self.effects[contrast]),
            remedy=subject.summary.name,
            mode=mode,
            setting=subject.summary.setting,
            diverged=sum(result.status != "done" for result in runs),
        )

    def summarize(self, subject: Subject) -> RegularizerSummary:
        average = self.contrast(subject, *subject.arms)
        if len(average.pairs) == 1:
            return subject.summary
        findings = {"average": self.effects[average], "interaction": self._find_interaction(subject)}
        return subject.summary.model_copy(update=findings)

    def try_weaker(self, subjects: list[Subject], most_replicates: int) -> dict[str, RegularizerEffect]:
        """For each regularizer that hurts, choose a weaker strength on pilot runs, and return its effect."""
        retries: list[tuple[Subject, Mode, list[Subject]]] = []
        for subject in subjects:
            hurting = [mode for mode in subject.arms if _hurts(self.effects[self.contrast(subject, mode)])]
            if not hurting and _hurts(self.effects[self.contrast(subject, *subject.arms)]):
                hurting = list(subject.arms)
            if hurting and (options := self._weaken(subject, hurting[-1])):
                retries.append((subject, hurting[-1], options))
        groups = [[self.add_arm(one.arms[mode][0], self.pilot) for one in weaker] for _, mode, weaker in retries]
        best = choose_candidates(self.pilot, groups, self.experiment.metric)
        chosen = [(subject, mode, weaker[index]) for (subject, mode, weaker), index in zip(retries, best)]
        arms = [arm for _, mode, weaker in chosen for arm in self.contrast(weaker, mode).arms]
        self.trainer.get_arms(arms, most_replicates)  # in one call, so that they train side by side
        effects = {}
        for subject, mode, weaker in chosen:
            effect = self.experiment.follow_up(
                self.contrast(weaker, mode), self.contrast(subject, mode), most_replicates
            )
            effects[subject.summary.name] = self.describe(weaker, mode, effect)
        return effects

    def find_leader(self) -> Arm:
        """Return the arm whose saved models are best. Arms are ranked on the replicates that they all have."""
        trained = [results for results in self.trainer.results if results]
        common = min(map(len, trained))
        ranking = rank_arms([Arm(results[:common]) for results in trained], self.experiment.metric)
        return Arm(trained[ranking[0]])

    def score(self, selection: Selection) -> float:
        number = self.add_arm(selection)
        (arm,) = self.trainer.get_arms([number], len(self.trainer.results[number]))
        return arm.score(self.experiment.metric)

    def _weaken(self, subject: Subject, mode: Mode) -> list[Subject]:
        name, (having, lacking) = subject.summary.name, subject.arms[mode]
        if name not in having or (name in self.in_network and name != "dropout"):
            return []  # one field of a regularizer, or a layer whose strength regcli cannot set
        strengths = weaker_strengths(having[name], self.problem)
        return [
            Subject(
                subject.summary.model_copy(update={"setting": weaker.model_dump()}),
                {mode: ({**having, name: weaker}, lacking)},
                len(strengths),
            )
            for weaker in strengths
        ]

    def _find_interaction(self, subject: Subject) -> Effect | None:
        """Return the difference between the subject's two effects, if one of them is clear and they clearly differ."""
        alone, left_out = self.contrast(subject, "alone"), self.contrast(subject, "left_out")
        if not any(_is_clear(self.effects[contrast]) for contrast in (alone, left_out)):
            return None
        (having, lacking), average = alone.pairs[0], self.contrast(subject, *subject.arms)
        effect = self.experiment.follow_up(Contrast((left_out.pairs[0], (lacking, having))), average)
        return effect if _is_clear(effect) else None


def ablate(
    runner: Runner, config: Config, seeds: int | None, minutes: float | None, split: str, margin: float | None
) -> AblationStudy:
    dataset = runner.dataset(config)
    if split == "test" and not len(dataset.test):
        raise UserError("--split test: this config has no test data. Set data.test, or use --split val.")
    design, config = study_design(config, dataset, seeds), fix_metric(config, dataset)
    if seeds is None and minutes is None:
        arguments = Arguments(minutes=DEFAULT_MINUTES, split=split, margin=margin)
    else:
        arguments = Arguments(seeds=seeds, minutes=minutes, split=split, margin=margin)
    in_network, cost = _find_own_regularizers(config, dataset), estimate_cost(config, dataset, design)

    with open_study(runner, AblationStudy, config, design, arguments) as workspace:
        trainer = ArmTrainer(workspace, design, split)
        pilot = ArmTrainer(workspace, design, subfolder=PILOT_FOLDER)
        experiment = Experiment(trainer.get_arms, workspace.study.metric, margin)
        ablation = Ablation(config, dataset.problem(config), in_network, trainer, pilot, experiment)
        return _run(ablation, workspace, cost, seeds, minutes)


def _run(
    ablation: Ablation, workspace: Workspace[AblationStudy], cost: Cost, seeds: int | None, minutes: float | None
) -> AblationStudy:
    config, design, say = ablation.config, ablation.trainer.design, workspace.runner.watcher.say
    configured = dict(config.regularizers.items())
    present = {**ablation.in_network, **configured}
    ablation.add_arm({})  # the first arm sets the margin
    if ablation.in_network:
        say(f"The network's own layers include {', '.join(ablation.in_network)}, which are ablated too.")

    # If the config lists no regularizers, each applicable one is tested on its own, at a strength from pilot runs.
    usual = {} if configured else applicable_regularizers(ablation.problem, config.regularizer_types)
    options = {name: candidate_strengths(one) for name, one in usual.items() if name not in present}
    contested = [{name: one} for name, some in options.items() if len(some) > 1 for one in some]
    pilot_seconds = cost.seconds(map(ablation.make_config, contested or [present] * 3))
    pilot_replicates = _count_pilot_replicates(design, pilot_seconds, minutes)
    ablation.pilot.design = replace(design, replicates=pilot_replicates, seed_offset=FRESH_SEEDS)
    if not pilot_replicates:
        options = {name: some[:1] for name, some in options.items()}
    elif contested:
        say(f"Choosing strengths on {counted(pilot_replicates * len(contested), 'pilot run')}.")
    subjects = _list_present(present, configured) + ablation.choose_strengths(options)

    contrasts = [contrast for subject in subjects for contrast in ablation.contrasts(subject)]
    stages = [design.replicates]
    if seeds is None or minutes is not None:
        spent = pilot_replicates * pilot_seconds if contested else 0
        per_replicate = cost.seconds(config for config, _ in ablation.trainer.settings)
        stages = plan_stages(design, per_replicate, minutes, spent, fewest=design.replicates if seeds else 2)
    if ablation.trainer.split == "test":
        stages = stages[-1:]  # test data must not decide when to stop
    runs = f"{stages[0]} to {stages[-1]} runs" if len(stages) > 1 else counted(stages[0], "run")
    say(f"Comparing {len(ablation.trainer.settings)} settings, with {runs} of each.")
    ablation.effects = ablation.experiment.measure(contrasts, stages)

    weaker = ablation.try_weaker(subjects, stages[(len(stages) - 1) // 2])
    modes: tuple[Mode, ...] = ("alone", "left_out")
    findings = {
        "replicates": max(map(len, ablation.trainer.results)),
        "split": ablation.trainer.split,
        "margin": ablation.experiment.margin,
        "scores": {"none": ablation.score({})} | ({"all": ablation.score(present)} if present else {}),
        "regularizers": [
            ablation.summarize(subject).model_copy(update={"weaker": weaker.get(subject.summary.name)})
            for subject in subjects
        ],
        "effects": [ablation.describe(one, mode) for mode in modes for one in subjects if mode in one.arms],
    }
    return workspace.save_findings(workspace.study.model_copy(update=findings), ablation.find_leader())


def _list_present(present: Selection, configured: Selection) -> list[Subject]:
    """Return a subject for each regularizer that the model has, and then one for each field that is ablated."""
    whole, fields = [], []
    for name, regularizer in present.items():
        setting = regularizer.model_dump()
        summary = RegularizerSummary(name=name, setting=setting, source="config" if name in configured else "network")
        others = {other: one for other, one in present.items() if other != name}
        whole.append(Subject(summary, {"alone": ({name: regularizer}, {}), "left_out": (present, others)}))
        if regularizer.ablates_fields and isinstance(setting, dict) and len(setting) > 1:
            for key, value in setting.items():
                without_field = {**present, name: regularizer.model_copy(update={key: 0.0})}
                part = summary.model_copy(update={"name": f"{name}.{key}", "setting": value})
                fields.append(Subject(part, {"left_out": (present, without_field)}))
    return whole + fields


def _find_own_regularizers(config: Config, dataset: Dataset) -> Selection:
    if not config.model.file:
        return {}
    from regcli.models.build import own_regularizers  # this loads torch

    found = own_regularizers(config, dataset.preprocessing)
    kept = {name: strength for name, strength in found.items() if name not in (config.model.strip or ())}
    return {name: config.regularizer_types[name].model_validate(strength) for name, strength in kept.items()}


def _count_pilot_replicates(design: Design, seconds_per_replicate: float, minutes: float | None) -> int:
    """Return how often each candidate strength is trained. A larger budget keeps this, so that it can reuse runs."""
    if design.replicates == 1 or (minutes and seconds_per_replicate > 60 * minutes / 2):
        return 0
    affordable = int(PILOT_SHARE * 60 * min(minutes or DEFAULT_MINUTES, DEFAULT_MINUTES) / seconds_per_replicate)
    return max(1, min(affordable, design.round_size))


def _is_clear(effect: Effect) -> bool:
    return effect.is_clear or bool(effect.loss and effect.loss.is_clear)


def _hurts(effect: Effect) -> bool:
    """Return whether it hurts the metric, or hurts the loss without helping the metric."""
    hurts_loss = effect.loss is not None and effect.loss.verdict == "hurts"
    return effect.verdict == "hurts" or (hurts_loss and effect.verdict != "helps")
