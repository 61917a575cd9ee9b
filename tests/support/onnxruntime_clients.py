"""Runs a library that uses ONNX Runtime: `python onnxruntime_clients.py CLIENT ENGINE OUT.npz`."""

import importlib
import sys
from pathlib import Path

import numpy as np

TEXTS = ["A tensor compiler.", "It runs a model natively at every size, from one compile."]


def speech(seconds=1.0):
    """With a little noise, since the logarithm of a silent band would be that of rounding."""
    time = np.arange(int(16000 * seconds)) / 16000
    voiced = sum(np.sin(2 * np.pi * 130 * n * time) / n for n in range(1, 12))
    noise = np.random.default_rng(0).normal(0, 0.01, len(time))
    return (0.2 * voiced * np.sin(2 * np.pi * 2 * time) ** 2 + noise).astype(np.float32)


def magika():
    from magika import Magika

    model = Magika()

    def run():
        result = model.identify_bytes(Path(__file__).read_bytes())
        return [str(result.output.label), result.score]

    return run


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model = load_silero_vad(onnx=True)
    return lambda: [model.audio_forward(torch.from_numpy(speech()), 16000)]


def onnx_asr():
    """Its mel features, whose model comes with the package."""
    from onnx_asr.preprocessors.preprocessor import OnnxPreprocessor

    features = OnnxPreprocessor("nemo80", {})
    return lambda: features(speech()[None], np.array([16000]))


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    name, file = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
    folder = snapshot_download(name, allow_patterns=["*.json", file])
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 384, file)
    model = TextEmbedding(name, specific_model_path=folder)
    return lambda: list(model.embed(TEXTS))


def rapidocr():
    import cv2
    from rapidocr import RapidOCR

    engine, image = RapidOCR(), np.full((120, 480, 3), 255, np.uint8)
    cv2.putText(image, "Any shape 2468", (20, 70), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 3)

    def run():
        result = engine(image)
        return [result.txts, result.scores, result.boxes]

    return run


def piper():
    """Without noise, so that both engines say the same."""
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", x) for x in (file, f"{file}.json"))
    )
    config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    return lambda: [x.audio_float_array for x in voice.synthesize(TEXTS[0], config)]


CLIENTS = {x.__name__: x for x in (magika, silero_vad, onnx_asr, fastembed, rapidocr, piper)}


def start(client, engine):
    """A function that does the client's work, and gives a list of its results."""
    if engine == "anyshape":
        import anyshape

        anyshape.replace_onnxruntime()
    assert importlib.import_module("onnxruntime").__name__.startswith(engine)
    return CLIENTS[client]()


if __name__ == "__main__":
    np.savez(sys.argv[3], *map(np.asarray, start(*sys.argv[1:3])()))
