"""Episodes whose every value says where it belongs, and ways to save them."""

import numpy as np

LENGTHS = [4, 7, 1, 5]


def observations(episode, length):
    """One more than there are steps."""
    return (1000 * (episode + 1) + np.arange(length + 1, dtype=np.float32))[:, None] + np.float32([0, 0.25, 0.5])


def episode_arrays(episode, length):
    obs = observations(episode, length)
    return {"obs": obs[:-1], "next_obs": obs[1:], "action": -obs[:-1, :2], "reward": obs[:-1, 0] / 2}


def flat(*keys, lengths=LENGTHS):
    episodes = [episode_arrays(*each) for each in enumerate(lengths)]
    return {key: np.concatenate([episode[key] for episode in episodes]) for key in keys or episodes[0]}


def last_rows(lengths=LENGTHS):
    return np.isin(np.arange(sum(lengths)) + 1, np.cumsum(lengths))


def check(table, lengths=LENGTHS, **field_of):
    """`field_of` gives the fields that have other names, and None for those that are absent."""
    assert [len(episode) for episode in table.episodes()] == list(lengths)
    for number, episode in enumerate(table.episodes()):
        batch = episode.read()
        assert batch.t.tolist() == list(range(len(episode)))
        for name, values in episode_arrays(number, len(episode)).items():
            if field := field_of.get(name, name):
                assert (batch[field].dtype, batch[field].tolist()) == (values.dtype, values.tolist()), field


def save_npz(path, arrays):
    np.savez_compressed(path.with_suffix(".npz"), **arrays)
    return path.with_suffix(".npz")


def save_npy_files(path, arrays):
    for key, array in arrays.items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        np.save(path / f"{key}.npy", array)
    return path


def save_hdf5(path, arrays):
    import h5py

    with h5py.File(path.with_suffix(".h5"), "w") as file:
        for key, array in arrays.items():
            file.create_dataset(key, data=array, **({"compression": "gzip"} if np.ndim(array) else {}))
    return path.with_suffix(".h5")


def save_zarr(path, arrays, version=2):
    import zarr

    group = zarr.open_group(path.with_suffix(".zarr"), mode="w", zarr_format=version)
    for key, array in ((key, np.asarray(array)) for key, array in arrays.items()):
        group.create_array(key, data=array, chunks=(3, *array.shape[1:])[: array.ndim])
    return path.with_suffix(".zarr")
