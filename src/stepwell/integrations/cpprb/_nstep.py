"""cpprb's `Nstep`, which is applied as steps are added."""

from typing import Any

import numpy as np

from stepwell._errors import FieldError
from stepwell._pickles import pickled_as
from stepwell._schema import arguments
from stepwell._schema.field import fixed_size, item_size
from stepwell.integrations.cpprb._form import Columns, Form, check_keys, count_rows


@pickled_as("CpprbWindows")
class Windows:
    """A window stops after a `done`. Its rewards are summed, and `done` and the `next` fields are its last step's."""

    def __init__(self, options: Any, form: Form) -> None:
        check_keys(options, ("size", "gamma", "rew", "next"), "Nstep")
        self.size = arguments.whole(options.get("size"), "Nstep['size']", 1)
        self.gamma = arguments.real(options.get("gamma", 0.99), "Nstep['gamma']", 1)
        self.rewards = form.known(options.get("rew"), "Nstep['rew']")
        self.later = tuple({*form.known(options.get("next"), "Nstep['next']"), *form.successors})
        done = form.fields.get("done")
        if done is None or fixed_size(done) != item_size(done):
            raise FieldError("Nstep needs a field 'done' with one value a step. Add 'done': {} to env_dict.")
        if whole := [name for name in self.rewards if form.fields[name].dtype.kind != "f"]:
            raise FieldError(f"Nstep can't discount {whole[0]!r}, which isn't a float. Change its dtype.")

    def split(self, waiting: Columns, new: Columns) -> tuple[Columns, Columns]:
        """The rows whose windows are whole, and the steps that still wait, which share no memory with `new`."""
        steps = {name: np.concatenate([waiting.get(name, column[:0]), column]) for name, column in new.items()}
        ready = max(0, count_rows(steps) - self.size + 1)
        return self.rows(steps, ready), {name: column[ready:].copy() for name, column in steps.items()}

    def rows(self, steps: Columns, count: int) -> Columns:
        """The windows that start at the first `count` steps."""
        stops = steps["done"].reshape(-1) != 0
        stops[-1:] = True
        rows, last = {name: column[:count] for name, column in steps.items()}, np.arange(count)
        sums = {name: rows[name].astype(np.float64) for name in self.rewards}
        for taken in range(1, min(self.size, len(stops))):
            going = ~stops[last]
            last += going
            for name, total in sums.items():
                total[going] += self.gamma**taken * steps[name][last[going]].astype(np.float64)
        rows |= {name: total.astype(steps[name].dtype) for name, total in sums.items()}
        return rows | {name: steps[name][last] for name in (*self.later, "done")}
