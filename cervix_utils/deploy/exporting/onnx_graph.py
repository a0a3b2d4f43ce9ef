"""A whole model as one ONNX graph: the pictures of a cell, then the networks and their calibration."""

import onnx
import onnx.compose
import torch
from torch import Tensor, nn

from cervix_utils.deploy.exporting.onnx_pictures import OPSET, picture_graph
from cervix_utils.deploy.model import Model, merge
from cervix_utils.training.speedups import remove_speedups


class Ensemble(nn.Module):
    """The probabilities of `Model.assess` for one cell, as a module that torch can export."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.classifiers = nn.ModuleList()  # through this, the exporter finds the weights
        for members in model.members_by_view:
            self.classifiers.extend(member.classifier for member in members)
        self.offsets = torch.tensor(model.calibration.offsets, dtype=torch.float32)

    def forward(self, *pictures: Tensor) -> Tensor:
        """From a picture for each view, size × size × RGB in bytes, to a probability for each class."""
        logits = []
        for members, picture in zip(self.model.members_by_view, pictures, strict=True):
            images = picture.permute(2, 0, 1).unsqueeze(0).float()
            for member in members:
                logits.append(member.logits(member.features(images)))
        scores = merge(torch.stack(logits).mean(dim=0), self.model.outputs)
        return torch.softmax(self.model.calibration.slope * scores[0] + self.offsets, dim=0)


def model_graph(model: Model, pixel_size: float) -> onnx.ModelProto:
    """Build the graph from `image` to `probabilities`.

    Parameters
    ----------
    model : Model
        On the CPU. Its networks lose their speed-ups, some of which ONNX has no operator for.
    pixel_size : float
        Of the images, in micrometres.

    Returns
    -------
    onnx.ModelProto
        It holds the weights too.
    """
    views = []
    for number, recipe in enumerate(model.view_recipes):
        view = picture_graph(recipe, pixel_size).graph
        # The prefix keeps the views' names apart. All of them still read the one `image`.
        views.append(onnx.compose.add_prefix_graph(view, f"view_{number}/", rename_inputs=False))
    networks = _networks_graph(model, input_names=[view.output[0].name for view in views])

    whole = onnx.GraphProto(name="cervix", input=views[0].input, output=networks.graph.output)
    for part in (*views, networks.graph):
        whole.node.extend(part.node)
        whole.initializer.extend(part.initializer)
    for node in whole.node:
        node.ClearField("metadata_props")  # tracebacks, which name the folders of this machine
    return onnx.helper.make_model(whole, ir_version=networks.ir_version, opset_imports=networks.opset_import)


def _networks_graph(model: Model, input_names: list[str]) -> onnx.ModelProto:
    ensemble = Ensemble(model).eval()
    remove_speedups(ensemble)
    sizes = [recipe.size for recipe in model.view_recipes]
    blank_pictures = tuple(torch.zeros(size, size, 3, dtype=torch.uint8) for size in sizes)
    program = torch.onnx.export(
        ensemble,
        blank_pictures,
        input_names=input_names,
        output_names=["probabilities"],
        opset_version=OPSET,
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    return program.model_proto
