"""The task of each episode and step, in words."""

from typing import Any

from stepwell._exchange.readers.lerobot.episodes import Episode, some
from stepwell._exchange.readers.lerobot.metadata import Record
from stepwell._exchange.source import Account
from stepwell._schema import labels
from stepwell._schema.convert import Array


class Tasks:
    """The steps' `task_index` decides. Where it leads to no text, the episode's record does."""

    def __init__(
        self, texts: dict[int, str], records: dict[int, Record], episodes: list[Episode], account: Account
    ) -> None:
        self._texts, self._records = texts, records
        self.vary_by_step = any(len(self._by_steps(episode)) > 1 for episode in episodes)
        self._has_several = any(len(self._of(episode)) > 1 for episode in episodes)
        if texts and (unknown := sorted({index for each in episodes for index in each.task_indexes} - texts.keys())):
            account.doubt(f"Its metadata has no text for `task_index` {some(unknown)}.")

    def of_steps(self, indexes: Array) -> list[str]:
        return [self._texts.get(index, "") for index in indexes.tolist()]

    def labels_of(self, episode: Episode, first_step: Any) -> bytes:
        """`first_step` is what the data's own column `task` has there, if there is one."""
        if not (tasks := self._of(episode) or ([first_step] if first_step and isinstance(first_step, str) else [])):
            return b""
        given = {"task": tasks[0], "tasks": tasks} if self._has_several else {"task": tasks[0]}
        return labels.to_text(given, f"the tasks of episode {episode.index}")

    def _by_steps(self, episode: Episode) -> list[str]:
        return list(dict.fromkeys(self._texts[index] for index in episode.task_indexes if index in self._texts))

    def _of(self, episode: Episode) -> list[str]:
        record = self._records.get(episode.index, {})
        listed = record.get("tasks", record.get("task"))
        listed = listed if isinstance(listed, list) else [listed]
        return self._by_steps(episode) or [task for task in listed if isinstance(task, str)]
