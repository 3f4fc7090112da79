"""The shipped model beside BM3D on the test patient, and its checks with default settings.

`--write-card` also records the scores in the shipped model's card.
"""

import json
import sys

import numpy as np
import onnx
from common import DATA

import keras_lowdose
from keras_lowdose.evaluation.demo import sample_pair
from keras_lowdose.evaluation.metrics import CONVENTION, rmse_hu
from keras_lowdose.models.folder import SHIPPED
from keras_lowdose.scans.pairs import find_pairs

LOW, FULL = DATA / "ct/test/low", DATA / "ct/test/full"
GROUPS = {"3 mm": ("*.nii.gz", [35, 45, 55]), "1 mm": ("*_1mm_*", [80, 100, 120])}


def main() -> None:
    scores: dict[str, str] = {"convention": CONVENTION}
    for group, (pattern, sigmas) in GROUPS.items():
        scans = [sorted(side.glob(pattern)) for side in (LOW, FULL)]
        rows = keras_lowdose.evaluate(*scans, disc_slices=6)["rows"]
        for row in rows:
            scores[f"{group}, {row['method']}"] = f"{row['psnr_db']:.2f} dB, SSIM {row['ssim']:.4f}"
        (kept,) = (
            d for d in rows[-1]["contrast_kept"] if (d["diameter_mm"], d["contrast_hu"]) == (8, 30)
        )
        shift = rows[-1]["bias_hu"]["soft_tissue"] - rows[0]["bias_hu"]["soft_tissue"]
        scores[f"{group}, 8 mm 30 HU disc, contrast kept"] = f"{kept['share']:.1%}"
        scores[f"{group}, soft tissue moved by"] = f"{shift:+.2f} HU"
        pairs = [pair.read(0) for pair in find_pairs(*scans)]
        for dose, pieces in zip(("low", "full"), zip(*pairs, strict=True), strict=True):
            change = np.mean([rmse_hu(keras_lowdose.denoise(p.values), p.values) for p in pieces])
            scores[f"{group}, {dose}-dose slices changed by"] = f"{change:.1f} HU RMS"
        if "--no-bm3d" not in sys.argv:
            peer = keras_lowdose.evaluate(
                *scans, models=[], baselines=["bm3d"], sigmas_hu=sigmas, disc_slices=0
            )
            for row in peer["rows"][1:]:
                print(f"{group}, {row['method']}: {row['psnr_db']:.2f} dB, SSIM {row['ssim']:.4f}")
    clean = sample_pair()[1]
    scores["noise-free phantom changed by"] = (
        f"{rmse_hu(keras_lowdose.denoise(clean), clean):.2f} HU RMS"
    )
    print(json.dumps(scores, indent=1))

    if "--write-card" in sys.argv:
        card = json.loads((SHIPPED / "card.json").read_text())
        card["scores"]["test patient L506, never trained on"] = scores
        (SHIPPED / "card.json").write_text(json.dumps(card, indent=2) + "\n")
        model = onnx.load(SHIPPED / "model.onnx")
        (entry,) = (entry for entry in model.metadata_props if entry.key == "card")
        entry.value = json.dumps(card)
        onnx.save(model, SHIPPED / "model.onnx")


if __name__ == "__main__":
    main()
