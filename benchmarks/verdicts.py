"""Match decisions and erasure on the site suite that sites.py writes. Embeddings are cached beside each table.

Verdicts: half of a site's people are indexed, each without one track, and the other half are absent. Single crops are
the queries, without camera or time. A hit is a match of a gallery person whose entries are mostly the query's identity.
The best threshold is the one that gives exactly the stated rate on that gallery's absent people.

Erasure: `forget --like` on the whole site, with one indexed crop of each person, and with one that is not indexed.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from memory_gallery import build_snapshot

import resight
from resight.gallery import DEFAULT_FALSE_MATCH_RATE
from resight.gallery.ranking import score_images
from resight.gallery.scoring import compute_match_threshold
from resight.gallery.selection import select_by_similarity

type Site = tuple[pd.DataFrame, np.ndarray]  # the crops and their embeddings

FALSE_MATCH_RATES = (0.05, 0.01)


def load_site(table_path: Path, model: str) -> Site:
    crops = resight.read_crops(table_path)
    embedder = resight.Embedder(model.replace("SITE", crops.site))
    embeddings_path = table_path.with_name(f"{embedder.model_id}.npy")
    if not embeddings_path.exists():
        np.save(embeddings_path, embedder.crops(crops))
    return crops.to_dataframe().assign(site=crops.site), np.load(embeddings_path)


def evaluate_verdicts(site: Site, is_present: pd.Series, other_site: Site | None, seed: int) -> dict[str, float]:
    table, embeddings = site
    tracks = table["track"].fillna(pd.Series(-1 - table.index))
    track_counts = tracks.groupby(table["identity"]).transform("nunique")
    candidates = table.assign(track=tracks)[is_present & (track_counts > 1)].drop_duplicates("track")
    is_query = tracks.isin(candidates.groupby("identity")["track"].sample(random_state=seed))
    is_indexed = is_present & ~is_query
    gallery_table = table[is_indexed]
    gallery_embeddings = embeddings[is_indexed]
    if other_site:
        gallery_table = pd.concat([gallery_table, other_site[0].assign(identity=-1, site="other")], ignore_index=True)
        gallery_embeddings = np.concatenate([gallery_embeddings, other_site[1]])
    snapshot = build_snapshot(gallery_table, gallery_embeddings)

    identities = gallery_table["identity"].groupby(snapshot.person_indices).agg(lambda values: values.mode()[0])
    absent_scores = np.array([query.person_scores.max() for query in score_images(snapshot, embeddings[~is_present])])
    scores = np.array([query.person_scores for query in score_images(snapshot, embeddings[is_query])])
    is_genuine = table["identity"][is_query].to_numpy(int)[:, None] == identities.to_numpy(int)
    genuine_scores = scores.max(axis=1, where=is_genuine, initial=-1)
    metrics = {}
    for rate in FALSE_MATCH_RATES:
        threshold = compute_match_threshold(rate)
        metrics[f"false {rate}"] = np.mean(absent_scores >= threshold)
        metrics[f"hits {rate}"] = np.mean(genuine_scores >= threshold)
        metrics[f"best {rate}"] = np.mean(genuine_scores > np.quantile(absent_scores, 1 - rate))
    return metrics


def evaluate_erasure(site: Site, seed: int) -> dict[str, float]:
    table, embeddings = site
    new_crops = table.groupby("identity").sample(random_state=seed)
    gallery_table = table.drop(new_crops.index)
    snapshot = build_snapshot(gallery_table, embeddings[gallery_table.index])
    identities = gallery_table["identity"].to_numpy(int)
    metrics = {}
    for name, queries in {
        "indexed": gallery_table.groupby("identity").sample(random_state=seed),
        "new": new_crops,
    }.items():
        recalls = []
        precisions = []
        for row_index, identity in queries["identity"].items():
            entries, _ = select_by_similarity(snapshot, embeddings[[row_index]], DEFAULT_FALSE_MATCH_RATE)
            is_correct = identities[[int(entry["id"]) for entry in entries]] == identity
            recalls.append(is_correct.sum() / np.sum(identities == identity))
            precisions += [is_correct.mean()] if entries else []
        metrics |= {f"{name} recall": np.mean(recalls), f"{name} precision": np.mean(precisions)}
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="The crops.csv of each site and seed.")
    parser.add_argument("--model", required=True, help="In it, SITE is replaced by the name of each site.")
    parser.add_argument("--other-site", type=Path, help="A table of other people to add to every gallery.")
    parser.add_argument("--splits", type=int, default=6, help="Random halves, each of which is indexed in turn.")
    options = parser.parse_args()
    other_site = load_site(options.other_site, options.model) if options.other_site else None
    verdicts = []
    erasures = []
    for table_index, table_path in enumerate(options.tables):
        site = load_site(table_path, options.model)
        table = site[0]
        label = {"site": table["site"][0]}
        for seed in range(table_index * options.splits, (table_index + 1) * options.splits):
            half = table["identity"].drop_duplicates().sample(frac=0.5, random_state=seed)
            is_in_half = table["identity"].isin(half)
            verdicts += [label | evaluate_verdicts(site, mask, other_site, seed) for mask in (is_in_half, ~is_in_half)]
        if table["track"].notna().any() and not other_site:
            erasures.append(label | evaluate_erasure(site, table_index))
    means = pd.DataFrame(verdicts).groupby("site").mean()
    means.insert(3, "hits / best", means["hits 0.05"] / means["best 0.05"])
    print(means.round(3).to_string())
    if erasures:
        means = pd.DataFrame(erasures).groupby("site").mean()
        print(pd.concat([means, means.mean().to_frame("mean").T]).round(3).to_string())


if __name__ == "__main__":
    main()
