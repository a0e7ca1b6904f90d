"""Observes a pool of machines and plans its next pass. `acting.py` carries the pass out."""

import dataclasses
from collections import Counter
from collections.abc import Iterator

from poolwright._bootstrap.ignition import check_size, require_new_token
from poolwright._planning.explain import Explainer, counted
from poolwright._planning.health import assess
from poolwright._planning.planner import Doomed, Fate, Goal, Hindrances, Seen, decide
from poolwright._planning.tags import tag_changes
from poolwright._reconcile.acting import Pass
from poolwright._reconcile.backoff import CreateBackoff, LateFailure
from poolwright._reconcile.conditions import (
    condition,
    readiness_conditions,
    rollout_conditions,
    settings_conditions,
)
from poolwright._reconcile.driver import Driver, Step, Task
from poolwright._reconcile.intents import living_tags
from poolwright._reconcile.launcher import Launcher
from poolwright._reconcile.ledger import Ledger
from poolwright._reconcile.run import Run
from poolwright._reconcile.survey import Survey, own_machines, slot_of
from poolwright.plugin import (
    Action,
    Condition,
    InputError,
    InvalidManifest,
    Machine,
    MachineProvider,
    MachineStatus,
    Plan,
    Pool,
    ProviderError,
    Refused,
    Result,
    State,
)
from poolwright.plugin._marks import IGNITION_FIELDS, IGNITION_MARK


class MachineDriver(Driver):
    survey: Survey

    def __init__(self, run: Run, pool: Pool, task: Task, provider_class: type[MachineProvider]) -> None:
        super().__init__(run, pool, task)
        if run.user_data and not task.destroy:
            check_size(pool, run.user_data)
        with self.contained():
            self.provider = provider_class(pool, run.context)
        self.poll_interval = self.provider.poll_interval
        self.launcher = Launcher(run, pool, self.provider)
        if run.settle is not None:
            self.provider.lag = run.settle
        self.ledger = Ledger(self.provider.lag, self.clock.monotonic())
        self.backoff = CreateBackoff()
        self.given_up: dict[str, str] = {}
        """Errors that trying again will not cure, by the step that met them."""
        self.tag_attempts: Counter[str] = Counter()
        self.deleted: set[str] = set()
        self.cleaned: set[str] = set()
        replicas = 0 if task.destroy else pool.replicas if task.replicas is None else task.replicas
        self.goal = Goal(
            pool.owner, pool.revision, replicas, None if task.destroy else pool.autoscaling, pool.rollout
        )
        self.explainer = Explainer(pool, self.goal, task.destroy)

    def _look(self) -> tuple[Plan, int]:
        waiting = self.survey.waiting if hasattr(self, "survey") else {}
        self.survey = survey = self._survey()
        survey.waiting = {
            seen.machine.id: waiting[seen.machine.id]
            for seen in survey.health.machines
            if seen.draining and seen.machine.id in waiting
        }
        decision = survey.decision
        if survey.nodes and not self.task.destroy:
            self.launcher.releases.learn_version()
            if self.task.report_only:
                survey.waiting = self.read(survey.nodes.drain_blockers)
        if self.goal.replicas is None and not self.goal.bounds and decision.doomed:
            self.vetoes.append(
                "the pool has machines but neither replicas nor autoScaling; to remove them set replicas: 0"
            )
        reasons = list(self.explainer.reasons(decision, survey.tag_changes))
        warnings = (
            [f"autoRepair is held back: {survey.health.repair_held}"] if survey.health.repair_held else []
        )
        refusals = list(self._drain_refusal())
        if not (self.paused or self.task.report_only):
            try:
                self._check_inputs(reasons, warnings)
            except Refused as refusal:
                refusals.append(str(refusal))

        node_actions = list(survey.nodes.actions()) if survey.nodes else []
        updates = Counter(action.reason for action in node_actions if action.action == "update")
        reasons += (f"update {counted(number)}: {reason}" for reason, number in updates.items())
        reasons += (action.reason for action in node_actions if action.action == "delete")
        reasons += (f"delete {name}, which no machine needs" for name in survey.leftovers)
        actions = [*self.explainer.actions(decision, survey.tag_changes), *node_actions]
        actions += (Action("delete", name, "no machine needs it") for name in survey.leftovers)
        updated = {action.id for action in actions if action.action == "update"}
        plan = Plan(
            name=self.pool.name,
            platform=self.pool.platform,
            summary=self.explainer.summary(
                decision, sum(seen.machine.id in updated for seen in decision.keep)
            ),
            actions=tuple(actions),
            reasons=tuple(reasons),
            warnings=tuple(warnings),
            refusals=tuple(refusals),
        )
        return plan, len(
            self.deleted | {each.seen.machine.id for each in decision.doomed if not self.is_own(each)}
        )

    def _survey(self) -> Survey:
        def listing() -> tuple[float, list[Machine]]:
            return self.clock.monotonic(), list(own_machines(self.pool, self.provider.list()))

        listed_at, listed = self.read(listing)
        machines, lost = self.ledger.overlay(listed, listed_at)
        self._record_losses(lost)
        nodes = None
        if guest := self.run.guest:
            from poolwright._reconcile.nodework import NodeWork

            nodes = self.read(lambda: NodeWork(guest, self.pool, machines, self.task.destroy))
        named = [(machine, slot_of(machine)) for machine in machines]
        node_of = nodes.node_of if nodes else None
        health = assess(
            self.pool, named, node_of, self.clock.now(), self.ledger.own_names, self.run.options.no_drain
        )
        backoff = self.backoff
        backoff.note_ready(
            {seen.name.ordinal for seen in health.machines if seen.ready and self.goal.is_current(seen.name)}
        )
        in_use = nodes.names_in_use if nodes else ()
        hindrances = Hindrances(
            backoff.paused(self.clock.monotonic()), backoff.failures, backoff.hopeless, in_use
        )
        decision = decide(self.goal, health.machines, hindrances)
        if nodes:
            nodes.consider(decision)
            if self.run.options.approve_csrs and not self.task.destroy:
                self.read(lambda: nodes.consider_certificates(self.provider))
        kept = (
            seen.machine for seen in decision.keep if not self.ledger.update_pending(seen.machine, listed_at)
        )
        changes = tag_changes(kept, living_tags(self.pool)) if self.provider.updates_tags else []
        at_rest = not (decision.missing or decision.doomed or decision.deleting or self.task.report_only)
        leftovers = self.read(lambda: self.provider.leftovers(machines, self.task.destroy)) if at_rest else []
        return Survey(listed_at, machines, health, decision, changes, leftovers, nodes)

    def _record_losses(self, lost: list[Machine]) -> None:
        if not lost:
            return
        try:
            reasons = self.provider.explain(lost)
        except ProviderError:
            reasons = {}
        errors: dict[int, ProviderError] = {}
        for machine in lost:
            cause = reasons.get(machine.id) or machine.reason or "the platform gives no reason"
            error = errors[slot_of(machine).ordinal] = LateFailure(f"a new machine did not come up: {cause}")
            self.failed(error, machine.name)
        self.backoff.record(errors, self.clock.monotonic())

    def is_own(self, doomed: Doomed) -> bool:
        """Tidying up after this run's own creates is not what the brakes are for."""
        return doomed.seen.machine.name in self.ledger.own_names

    def _drain_refusal(self) -> Iterator[str]:
        survey = self.survey
        if survey.nodes or self.run.options.no_drain or self.task.destroy:
            return
        kept = {seen.machine.name for seen in survey.decision.keep}
        # A pending machine counts too: by the time of the delete it may be running.
        exposed = sum(
            each.seen.machine.state in (State.RUNNING, State.PENDING)
            and not self.is_own(each)
            and not (each.fate is Fate.TWIN and each.seen.machine.name in kept)
            for each in survey.decision.doomed
        )
        if exposed:
            yield (
                f"{counted(exposed, 'running machine')} would be deleted with no drain; "
                "pass --kubeconfig to drain first, or --no-drain to go without"
            )

    def _check_inputs(self, reasons: list[str], warnings: list[str]) -> None:
        """Make sure that a replacement can be made before anything is deleted for it."""
        survey, launcher = self.survey, self.launcher
        if survey.launching:
            try:
                reasons += self.read(lambda: launcher.lookups).notes
            except InvalidManifest:
                raise
            except InputError as error:
                raise InputError("\n".join([str(error), *self._user_data_fault()])) from None
            warnings += launcher.ignition.warnings
            warnings += launcher.check_release()
            old = (each.seen.machine for each in survey.decision.doomed if each.fate is Fate.OUTDATED)
            for machine in old if launcher.ignition.hash else ():
                changed = self.explainer.changed_fields(machine)
                require_new_token(launcher.ignition.hash, machine.tags.get(IGNITION_MARK), changed)
        if (nodes := survey.nodes) and nodes.behind:
            warnings += launcher.check_release()
            survey.upgrade = self.read(lambda: nodes.upgrade_target(launcher.releases))
        elif (
            not nodes
            and self.pool.rollout.strategy == "InPlace"
            and not self._changed().isdisjoint(IGNITION_FIELDS)
        ):
            warnings.append(
                "the release or config differs from what machines booted; "
                "pass --kubeconfig to upgrade them in place"
            )

    def _user_data_fault(self) -> list[str]:
        try:
            return list(self.launcher.ignition.warnings)
        except Refused as refusal:
            return [str(refusal)]

    def _act(self) -> Step:
        return Pass(self).run()

    def _changes_of(self, seen: Seen) -> list[str]:
        machine, nodes = seen.machine, self.survey.nodes
        booted = (
            []
            if self.goal.is_current(seen.name)
            else self.explainer.changed_fields(machine) or ["the revision"]
        )
        if not (nodes and machine.id in nodes.node_of and self.pool.rollout.strategy == "InPlace"):
            return booted
        running = (
            []
            if nodes.runs_pool_config(machine)
            else nodes.config_changes(machine) or list(IGNITION_FIELDS[1:2])
        )
        return [path for path in booted if path not in IGNITION_FIELDS] + running

    def _changed(self) -> set[str]:
        live = (seen for seen in self.survey.health.machines if seen.machine.state is not State.DELETING)
        return {path for seen in live for path in self._changes_of(seen)}

    def _result(self) -> Result:
        survey, nodes = self.survey, self.survey.nodes
        machines = tuple(
            MachineStatus(
                name=seen.machine.name,
                id=seen.machine.id,
                state=seen.machine.state.value,
                up_to_date=not self._changes_of(seen),
                ready=seen.ready,
                node=nodes.node_of[seen.machine.id].name
                if nodes and seen.machine.id in nodes.node_of
                else None,
                message=self.context._redact(survey.message(seen)),
            )
            for seen in sorted(
                survey.health.machines, key=lambda seen: (seen.name.ordinal, seen.machine.created)
            )
        )
        changed = self._changed()
        settled_version = machines and changed.isdisjoint((IGNITION_FIELDS[0], "the revision"))
        return Result(
            name=self.pool.name,
            platform=self.pool.platform,
            converged=survey.converged,
            desired=survey.decision.desired,
            ready=sum(each.ready for each in machines),
            version=self.launcher.releases.version() if settled_version else None,
            machines=machines,
            conditions=tuple(
                dataclasses.replace(each, message=self.context._redact(each.message))
                for each in self._conditions(machines, changed)
            ),
            errors=(
                *self.given_up.values(),
                *(map(str, self.backoff.errors.values()) if not survey.decision.converged else ()),
            ),
        )

    def _conditions(self, machines: tuple[MachineStatus, ...], changed: set[str]) -> Iterator[Condition]:
        survey, nodes = self.survey, self.survey.nodes
        yield from readiness_conditions(machines, survey.decision.desired, bool(nodes))
        yield from settings_conditions(self.pool, self.paused)
        halted = nodes.degraded() if nodes else ""
        for each in rollout_conditions(self.pool, changed):
            updating = each.status == "True" and each.type in ("UpdatingVersion", "UpdatingConfig")
            yield (
                dataclasses.replace(each, reason="InplaceUpgradeFailed", message=halted)
                if halted and updating
                else each
            )
        if nodes:
            yield condition("ReachedIgnitionEndpoint", bool(nodes.node_of), "ignitionNotReached")
        if (skew := self.launcher.releases.skew()) is not None:
            yield condition("SupportedVersionSkew", not skew, "UnsupportedSkew", skew)
        if self.pool.auto_repair:
            yield condition(
                "RepairAllowed", not survey.health.repair_held, "TooManyUnhealthy", survey.health.repair_held
            )
        if not survey.decision.converged and (error := next(iter(self.backoff.errors.values()), None)):
            yield condition("MachinesCreated", False, type(error).__name__, str(error))
