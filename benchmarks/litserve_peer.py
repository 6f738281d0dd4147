"""A timm model behind LitServe, with the same request and answer as `/v1/embeddings`."""

import argparse
import io
from typing import Any

import litserve
import pybase64
import timm
import torch
from PIL import Image
from typing_extensions import override


class Embedder(litserve.LitAPI):
    """A timm model as a LitServe API, run in torch or in ONNX Runtime."""

    def __init__(self, model: str, threads: int, batch: int, onnx: bool) -> None:
        waiting = 0.002 if batch > 1 else 0
        super().__init__(max_batch_size=batch, batch_timeout=waiting, api_path="/v1/embeddings")
        self.name, self.threads, self.onnx = model, threads, onnx

    @override
    def setup(self, device: str) -> None:
        torch.set_num_threads(self.threads)
        model = timm.create_model(f"hf-hub:{self.name}", pretrained=True, num_classes=0).eval()
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        self.network = model.to(device, memory_format=torch.channels_last)
        self.session = self._exported() if self.onnx else None

    def _exported(self) -> Any:
        import onnxruntime

        example = torch.stack([self.transform(Image.new("RGB", (64, 64)))] * 2)
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.onnx.export(
            self.network, (example,), dynamic_shapes=shapes, input_names=["x"]
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        return onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)

    @override
    def decode_request(self, request: dict[str, Any]) -> torch.Tensor:
        image = Image.open(io.BytesIO(pybase64.b64decode(request["input"], validate=True)))
        return self.transform(image.convert("RGB"))

    @override
    def batch(self, inputs: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack(inputs)

    @override
    def predict(self, images: torch.Tensor) -> Any:
        batch = images if self.max_batch_size > 1 else images[None]
        if self.session:
            rows = self.session.run(None, {"x": batch.numpy()})[0].tolist()
        else:
            with torch.inference_mode():
                rows = self.network(
                    batch.to(self.device, memory_format=torch.channels_last)
                ).tolist()
        return rows if self.max_batch_size > 1 else rows[0]

    @override
    def encode_response(self, row: list[float]) -> dict[str, Any]:
        return {"data": [{"index": 0, "embedding": row}]}


def main() -> None:
    """Serve the model until the process is killed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--onnx", action="store_true", help="Run the model in ONNX Runtime.")
    for option in ("--port", "--workers", "--threads", "--batch"):
        parser.add_argument(option, type=int, required=True)
    chosen = parser.parse_args()
    embedder = Embedder(chosen.model, chosen.threads, chosen.batch, chosen.onnx)
    server = litserve.LitServer(embedder, workers_per_device=chosen.workers, timeout=300)
    server.run(
        host="127.0.0.1",
        port=chosen.port,
        num_api_servers=1,
        log_level="warning",
        generate_client_file=False,
    )


if __name__ == "__main__":
    main()
