"""DINOv2-small, for a declared node and, with the head, as annotated code for the peer."""

import torch
from transformers import AutoModel


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dino = AutoModel.from_pretrained("facebook/dinov2-small")

    def forward(self, image):
        return self.dino(pixel_values=image).pooler_output.flatten(1)


@torch.no_grad()
def run():
    from head import Head
    from leapp import annotate

    encoder, head = Encoder().eval(), Head().eval()
    for _ in range(2):
        image = annotate.input_tensors("encoder", {"image": torch.randn(1, 3, 224, 224)})
        features = encoder(image)
        annotate.output_tensors("encoder", {"features": features}, export_with="onnx")
        action = head(annotate.input_tensors("head", {"features": features}))
        annotate.output_tensors("head", {"action": action}, export_with="onnx")
