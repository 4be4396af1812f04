"""Random circuit-tracer dictionaries of every kind."""

import torch
from circuit_audit.tracing import upstream


def random_transcoders(
    model, kind, activation="relu", skip=False, hooks=("mlp.hook_in", "hook_mlp_out"), size=12
):
    torch.manual_seed(1)
    options = dict(skip_connection=skip, dtype=torch.float32, device=torch.device("cpu"))

    def function():
        named = {"topk": upstream.TopK(4), "jump_relu": upstream.JumpReLU(torch.zeros(size))}
        return named.get(activation, torch.nn.functional.relu)

    if kind == "per-layer":
        layers = {
            i: upstream.SingleLayerTranscoder(model.width, size, function(), i, **options)
            for i in range(model.n_layers)
        }
        module = upstream.TranscoderSet(layers, *hooks, "random")
    else:
        name = "relu" if activation == "topk" else activation
        options |= dict(feature_input_hook=hooks[0], feature_output_hook=hooks[1], scan="random")
        module = upstream.CrossLayerTranscoder(
            model.n_layers, size, model.width, name, lazy_decoder=False, **options
        )
        if activation == "topk":
            module.activation_function = function()
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            parameter.normal_(0, 0.15)
            if "threshold" in name:
                parameter.abs_()
    return module
