"""The shipped model beside BM3D at its best σ and blend, on the scans that are kept for reporting.

`--write-card` also records the model's scores in its card, and `--no-bm3d` leaves the peer out.
"""

import json
import sys
from dataclasses import replace

import onnx
from common import DATA

import keras_lowdose
from keras_lowdose.evaluation.metrics import CONVENTION
from keras_lowdose.models.folder import CARD_FILE, ONNX_FILE, SHIPPED, ModelFolder, last_stage_file
from keras_lowdose.training.onnx_file import write_last_stage

GROUPS = {
    "3 mm": ("test", "*.nii.gz"),
    "1 mm": ("test", "*_1mm_*"),
    "tenth dose": ("tenth_dose", "*.nii.gz"),
}


def write_card(scores: dict[str, str]) -> None:
    card = ModelFolder.open("shipped").card
    card = replace(card, scores=card.scores | {"test patients, never trained on": scores})
    (SHIPPED / CARD_FILE).write_text(card.to_json())
    model = onnx.load(SHIPPED / ONNX_FILE)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "card")
    entry.value = json.dumps(card.to_dict())
    (SHIPPED / last_stage_file((SHIPPED / ONNX_FILE).read_bytes())).unlink(missing_ok=True)
    onnx.save(model, SHIPPED / ONNX_FILE)
    write_last_stage(SHIPPED / ONNX_FILE)


def main() -> None:
    scores = {"convention": CONVENTION}
    baselines = [] if "--no-bm3d" in sys.argv else ["bm3d"]
    for group, (folder, pattern) in GROUPS.items():
        scans = [sorted((DATA / "ct" / folder / side).glob(pattern)) for side in ("low", "full")]
        for row in keras_lowdose.evaluate(*scans, baselines=baselines, disc_slices=0).rows:
            name, score = f"{group}, {row.method}", f"{row.psnr_db:.2f} dB, SSIM {row.ssim:.4f}"
            print(f"{name}: {score}", flush=True)
            if not row.method.startswith("bm3d"):
                scores[name] = score
    if "--write-card" in sys.argv:
        write_card(scores)


if __name__ == "__main__":
    main()
