"""Several runs of a sampler, side by side."""

import contextlib
import copy
import math
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from latens import checks
from latens.arrays import Seed
from latens.errors import ModelError, SamplingWarning
from latens.mcmc import checkpoint
from latens.mcmc.diagnostics import FEWEST_DRAWS
from latens.mcmc.draws import Draws
from latens.mcmc.plan import Options, Plan
from latens.mcmc.sampler import Sampler, checked
from latens.mcmc.walker import Walker, as_arrays
from latens.parallel import thread_map
from latens.progress import Progress

_ROUND_SECONDS = 0.2
"""The runs meet about so often, to look at the clock. That changes no draw."""


def run(sampler: Sampler, rng: Seed = 0, **options: Unpack[Options]) -> Draws:
    """Draw from a posterior with `runs` (4) independent Markov chains, on threads.

    Each makes `sweeps` (1,000) sweeps, or as many as fit in `seconds`. The first `burn_in` (half)
    are dropped, and of the rest every `thin`-th is kept; by default, at most 1,000 a run.
    While the runs disagree, the sweeps are doubled as far as `most_sweeps`.
    The temperature falls from `anneal` to 1 in the burn-in.

    If `checkpoint` names a file, the runs are saved there every `checkpoint_seconds` (30) and at
    the end, and go on from it if it exists. Ctrl-C returns what has been drawn.

    >>> from latens.mcmc import Moves
    >>> def redraw(state, rng, temperature):
    ...     return {"x": rng.normal(3, temperature**0.5)}
    >>> draws = run(Moves(lambda rng: {"x": 0.0}, [redraw]))
    >>> draws["x"].shape, draws["x"].mean().round()
    ((4, 500), np.float64(3.0))
    """
    if isinstance(sampler, Sampler) and not isinstance(sampler.identity, str):
        raise ModelError("a sampler's identity must be text, such as digest(data) gives")
    if not isinstance(sampler, Sampler):
        raise ModelError(f"sampler must be a Sampler, such as Moves(init, moves), not {sampler!r}")
    with Progress() as progress:
        draws = _Session(sampler, Plan.checked(options), rng, progress).complete()
    for message in draws.warnings:
        warnings.warn(message, SamplingWarning, stacklevel=2)
    return draws


class _Session:
    def __init__(self, sampler: Sampler, plan: Plan, rng: Seed, progress: Progress) -> None:
        self.sampler, self.plan, self.progress = sampler, plan, progress
        self.deadline = time.monotonic() + (math.inf if plan.seconds is None else plan.seconds)
        self.next_save = time.monotonic() + plan.checkpoint_seconds
        self.burn_in, self.is_stopped = plan.planned_burn_in, False
        entropy = checks.generator(rng).integers(1 << 62, size=2).tolist()
        self.setting = {
            "data or model": sampler.identity,
            "seed": None if rng is None else entropy,
            "number of runs": plan.runs,
            "burn-in": plan.burn_in,
            "thinning": plan.thin,
            "annealing": plan.anneal,
        }
        if plan.checkpoint is not None and plan.checkpoint.exists():
            self._resume(plan.checkpoint)
        else:
            progress.update("finding where to start")
            seeds = np.random.default_rng(entropy).spawn(plan.runs)
            self.walkers = thread_map(self._start, seeds, sampler.most_threads)
            self._save()

    def _start(self, rng: np.random.Generator) -> Walker:
        """The copy keeps runs apart that are given the same arrays to start from."""
        thin = self.plan.first_thinning(self.sampler.most_draws)
        return Walker(copy.deepcopy(checked(self.sampler.init(rng), "init")), rng, thin)

    def _resume(self, path: Path) -> None:
        saved, self.walkers = checkpoint.read(path, self.setting)
        # A larger budget has a longer burn-in, as if it had been given at first. But sweeps that
        # were dropped or annealed stay so.
        if saved < math.inf:
            is_settled = self.plan.anneal > 1 or self.burn_in == math.inf
            if is_settled or (self.burn_in < saved and self._furthest() > self.burn_in):
                self.burn_in = saved
        elif self.burn_in < self._furthest():
            self.burn_in = self._furthest()
        for walker in self.walkers:
            walker.prune(self.burn_in)

    def _furthest(self) -> int:
        return max(walker.sweeps for walker in self.walkers)

    def _save(self) -> None:
        if self.plan.checkpoint is not None:
            checkpoint.write(self.plan.checkpoint, self.setting, self.burn_in, self.walkers)
        self.next_save = time.monotonic() + self.plan.checkpoint_seconds

    def complete(self) -> Draws:
        try:
            with self._stopping_on_interrupt():
                self._go_in_rounds()
                while self._is_extended():
                    self._go_in_rounds()
                self._save()
        except KeyboardInterrupt:
            # It came within a sweep, so the states may be half changed, and must not be saved.
            self.is_stopped = True
            if not all(walker.draws for walker in self.walkers):
                raise
        return self._collect()

    def _is_extended(self) -> bool:
        """Double the budget, if that is allowed and the runs do not agree yet."""
        plan = self.plan
        if plan.sweeps is None or 2 * plan.sweeps > (plan.most_sweeps or 0):
            return False
        if self.is_stopped or time.monotonic() >= self.deadline:
            return False
        # Runs from a checkpoint may have passed this point, and so failed this test.
        if self._furthest() <= plan.sweeps and self._collect().converged:
            return False
        plan.sweeps *= 2
        if plan.anneal == 1:
            self.burn_in = max(self.burn_in, plan.planned_burn_in)
        for walker in self.walkers:
            walker.prune(self.burn_in)
        return True

    @contextlib.contextmanager
    def _stopping_on_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C lets each run finish its sweep."""
        usual = signal.default_int_handler
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not usual:
            yield
            return

        def stop(*_: object) -> None:
            self.is_stopped = True
            signal.signal(signal.SIGINT, usual)

        signal.signal(signal.SIGINT, stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, usual)

    def _go_in_rounds(self) -> None:
        plan, size, began = self.plan, 1, time.monotonic()
        last = math.inf if plan.sweeps is None else plan.sweeps
        done = min(walker.sweeps for walker in self.walkers)
        while done < last and not self.is_stopped and (now := time.monotonic()) < self.deadline:
            burnt = 2 * (now - began) / (self.deadline - began) if plan.burn_in is None else 0.0
            if burnt >= 1:
                self.burn_in = min(self.burn_in, self._furthest())
            done = int(min(last, done + size))
            advance = partial(self._advance, sweeps=done, burnt=burnt)
            thread_map(advance, self.walkers, self.sampler.most_threads)
            wanted = min(_ROUND_SECONDS, (self.deadline - began) / 40)
            size = max(1, min(4 * size, int(size * wanted / (time.monotonic() - now + 1e-9))))
            stage = "burn-in" if done <= self.burn_in else "drawing"
            self.progress.update(
                "{}: sweep {:,}{}", stage, done, f" of {last:,}" * (last < math.inf)
            )
            if time.monotonic() >= self.next_save:
                self._save()

    def _advance(self, walker: Walker, sweeps: int, burnt: float) -> None:
        """`burnt` is the share of the burn-in that is over by the clock."""
        sampler, plan, burn_in = self.sampler, self.plan, self.burn_in
        most_draws = None if plan.thin else sampler.most_draws
        try:
            while walker.sweeps < sweeps and not self.is_stopped:
                temperature = 1.0
                if plan.anneal > 1 and walker.sweeps < burn_in:
                    temperature = plan.temperature(max(burnt, walker.sweeps / burn_in))
                walker.state = checked(sampler.step(walker.state, walker.rng, temperature), "step")
                walker.sweeps += 1
                if walker.sweeps > burn_in and walker.sweeps % walker.thin == 0:
                    walker.keep(sampler.record(walker.state), most_draws)
        except BaseException:
            self.is_stopped = True
            raise

    def _collect(self) -> Draws:
        walkers = self.walkers
        shared = sorted(set.intersection(*(set(walker.draws) for walker in walkers)))
        if shared:
            kept = [[walker.draws[n] for n in shared] for walker in walkers]
        else:
            kept = [[as_arrays(self.sampler.record(own.state), "a draw")] for own in walkers]
        sweeps = min(walker.sweeps for walker in walkers)
        notes = [f"Sampling was interrupted after {sweeps:,} sweeps."] * self.is_stopped
        if 0 < len(shared) < FEWEST_DRAWS:
            notes.append(
                f"Each run has under {FEWEST_DRAWS} draws, too few to check them or to give "
                "reliable probabilities; allow more sweeps or seconds."
            )
        if not shared:
            notes.append(
                "Sampling ended before its first draw, so each run gives only its latest state. "
                "That is no sample of the posterior; allow more sweeps or seconds."
            )
        return Draws.of(
            kept,
            self.sampler.monitored,
            states=[walker.state for walker in walkers],
            sweeps=sweeps,
            burn_in=int(min(self.burn_in, sweeps)),
            interrupted=self.is_stopped,
            notes=notes,
        )
