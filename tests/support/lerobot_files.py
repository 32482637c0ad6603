"""Writes small LeRobot folders of versions 2 and 3. Each value and each frame says which step it belongs to."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

FPS, TOP = 10, "observation.images.top"
LENGTHS, TASKS = (5, 1, 8), ("stack the cups", "öffne die Tür")
V2_DATA = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


def frame_of(index):
    return np.full((32, 48, 3), (20 + 12 * index, 200, 60), np.uint8)


def steps_shown(frames):
    """The inverse of `frame_of`, which survives a lossy video."""
    assert np.abs(frames[..., 1:].astype(int) - (200, 60)).max() <= 6
    return np.rint((frames[..., 0].mean(axis=(1, 2)) - 20) / 12).astype(int).tolist()


def write_video(path, frames, codec="libx264", formats=("rgb24", "yuv420p"), options=None, mp4_options=None):
    """By default with one keyframe, and with frames that are stored out of order."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=mp4_options) as container:
        stream = container.add_stream(codec, rate=FPS, options=options or {"crf": "8", "sc_threshold": "0"})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], formats[1]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, formats[0])))
        container.mux(stream.encode(None))


def as_image(pixels, format="PNG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return {"bytes": file.getvalue(), "path": "frame.png"}


def write_table(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def change_table(path, **columns):
    """A column is given as its values, as a function of the table, or as None to drop it."""
    table = pq.read_table(path)
    changed = {name: table[name] for name in table.column_names}
    changed |= {name: column(table) if callable(column) else column for name, column in columns.items()}
    pq.write_table(pa.table({name: column for name, column in changed.items() if column is not None}), path)


def change_info(root, **changes):
    info = json.loads((root / "meta/info.json").read_text())
    info["features"] |= changes.pop("features", {})
    (root / "meta/info.json").write_text(json.dumps(info | changes))


def indexes_of(episode):
    return range(sum(LENGTHS[:episode]), sum(LENGTHS[: episode + 1]))


def rows_of(episode):
    index = np.array(indexes_of(episode))
    t = index - index[0]
    return pa.table(
        {
            "observation.state": pa.array([[i, -i, 0.5] for i in index.tolist()], pa.list_(pa.float32(), 3)),
            "action": pa.array([[i + 0.25, 1] for i in index.tolist()], pa.list_(pa.float32())),
            "next.done": t == t[-1],
            "timestamp": (t / FPS).astype(np.float32),
            "frame_index": t,
            "episode_index": np.full(len(t), episode),
            "index": index,
            "task_index": np.full(len(t), episode % 2),
        }
    )


def write_v2(root):
    """With two episodes in a chunk."""
    _write_info(root, "v2.1", V2_DATA, V2_VIDEO)
    for episode in range(len(LENGTHS)):
        place = {"episode_chunk": episode // 2, "episode_index": episode}
        write_table(root / V2_DATA.format(**place), rows_of(episode))
        write_video(root / V2_VIDEO.format(video_key=TOP, **place), [frame_of(index) for index in indexes_of(episode)])
    tasks = [{"task_index": index, "task": task} for index, task in enumerate(TASKS)]
    for name, records in (("tasks", tasks), ("episodes", map(_record, range(len(LENGTHS))))):
        (root / f"meta/{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return root


def write_v3(root):
    """The episodes share a video, in which the last comes first. The data has two files."""
    _write_info(root, "v3.0", V3_DATA, V3_VIDEO)
    for file, episodes in enumerate([(0, 1), (2,)]):
        write_table(root / V3_DATA.format(chunk_index=0, file_index=file), pa.concat_tables(map(rows_of, episodes)))
    shown = [index for episode in (2, 0, 1) for index in indexes_of(episode)]
    write_video(root / V3_VIDEO.format(video_key=TOP, chunk_index=0, file_index=0), [frame_of(i) for i in shown])
    records = []
    for episode, length in enumerate(LENGTHS):
        start = shown.index(indexes_of(episode)[0])
        video = {
            "chunk_index": 0,
            "file_index": 0,
            "from_timestamp": start / FPS,
            "to_timestamp": (start + length) / FPS,
        }
        records.append(_record(episode) | {f"videos/{TOP}/{name}": value for name, value in video.items()})
    write_table(root / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(records))
    write_table(root / "meta/tasks.parquet", pa.table({"task_index": [0, 1], "__index_level_0__": TASKS}))
    return root


def _record(episode):
    return {"episode_index": episode, "tasks": [TASKS[episode % 2]], "length": LENGTHS[episode]}


def _write_info(root, version, data_path, video_path):
    features = {name: {"dtype": "float32", "shape": [1]} for name in rows_of(0).column_names}
    features[TOP] = {"dtype": "video", "shape": [3, 480, 640]}
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "data_path": data_path, "video_path": video_path}
    info |= {"total_episodes": len(LENGTHS), "total_frames": sum(LENGTHS), "features": features}
    (root / "meta").mkdir(parents=True)
    (root / "meta/info.json").write_text(json.dumps(info))
