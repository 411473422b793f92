"""The validation margin, from its definition."""

import numpy as np


def compute_margins(crops, centered_embeddings, held_out_tracks):
    members = {
        track: sorted(np.flatnonzero(crops.tracks == track), key=crops.times.__getitem__) for track in set(crops.tracks)
    }

    def are_simultaneous(first, second):
        is_same_camera = crops.cameras[first[0]] == crops.cameras[second[0]]
        return is_same_camera and max(crops.times[[first[0], second[0]]]) <= min(crops.times[[first[-1], second[-1]]])

    margins = []
    for track in held_out_tracks:
        cosines = centered_embeddings @ centered_embeddings[members[track][0]]
        others = [indices for other_track, indices in members.items() if other_track != track]
        known_cosines = [cosines[indices[-1]] for indices in others if are_simultaneous(members[track], indices)]
        all_cosines = [cosines[indices[-1]] for indices in others]
        impostor_cosine = max(known_cosines) if len(known_cosines) >= 2 else np.percentile(all_cosines, 95)
        margins.append(cosines[members[track][-1]] - impostor_cosine)
    return margins
