"""Transcribe a WAV file with Whisper, as Optimum exports it.

onnx2so whisper/encoder_model.onnx whisper/decoder_model_merged.onnx -o whisper/model.so \\
    --state auto --last-position logits
python transcribe.py whisper speech.wav
"""

import argparse
import json
import sys
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import onnx2so

RATE = 16000
# Whisper hears so many samples at a time.
WINDOW = 30 * RATE


def read_wav(file: Path) -> NDArray[np.float32]:
    """One channel, at Whisper's rate."""
    with wave.open(str(file)) as sound:
        if sound.getsampwidth() != 2:
            raise ValueError(f"{file} must have samples of 16 bits")
        frames = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
        samples = frames.reshape(-1, sound.getnchannels()).mean(1) / 2**15
        count = round(len(samples) * RATE / sound.getframerate())
    if count not in (0, len(samples)):
        samples = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return np.asarray(samples, np.float32)


def transcribe(folder: Path, file: Path, language: str, beams: int) -> Iterator[str]:
    from transformers import WhisperFeatureExtractor, WhisperTokenizerFast

    session = onnx2so.load(folder / "model.so")
    extractor = WhisperFeatureExtractor.from_pretrained(folder)
    tokenizer = WhisperTokenizerFast.from_pretrained(folder, language=language, task="transcribe")
    config = json.loads((folder / "generation_config.json").read_text())

    def forbid_silence(tokens: Sequence[int], scores: NDArray[np.float32]) -> None:
        if not tokens:
            scores[config["begin_suppress_tokens"]] = -np.inf

    samples = read_wav(file)
    for start in range(0, len(samples), WINDOW):
        features = extractor(samples[start : start + WINDOW], sampling_rate=RATE)["input_features"]
        tokens = onnx2so.generate(
            session,
            tokenizer.prefix_tokens,
            {"input_features": np.asarray(features, np.float32)},
            stop=config["eos_token_id"],
            suppress=config["suppress_tokens"],
            adjust=forbid_silence,
            beams=beams,
        )
        yield tokenizer.decode(list(tokens), skip_special_tokens=True).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description="Transcribe a WAV file with Whisper.")
    parser.add_argument("folder", type=Path, help="holds model.so and the tokenizer")
    parser.add_argument("wav", type=Path)
    parser.add_argument("--language", default="en")
    parser.add_argument("--beams", type=int, default=1)
    args = parser.parse_args()
    try:
        for text in transcribe(args.folder, args.wav, args.language, args.beams):
            print(text, flush=True)
    except (onnx2so.Error, OSError, ValueError, wave.Error) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
