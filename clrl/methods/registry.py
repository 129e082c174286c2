"""Methods by name."""

from typing import TYPE_CHECKING

from clrl.common.registry import Registry

if TYPE_CHECKING:
    from clrl.learning.method import Method

_BUILT_IN = {
    "ewc": ("regularization.ewc:EWC", "Anchors weights by their Fisher information"),
    "si": ("regularization.si:SynapticIntelligence", "Anchors weights by how much they lowered the loss"),
    "mas": ("regularization.mas:MemoryAwareSynapses", "Anchors weights by their effect on the outputs"),
    "l2": ("regularization.l2:L2", "Anchors all weights equally"),
    "lwf": ("rehearsal.lwf:LearningWithoutForgetting", "Distils earlier tasks on the current task's states"),
    "pseudo_rehearsal": ("rehearsal.pseudo_rehearsal:PseudoRehearsal", "Distils earlier tasks on generated states"),
    "repr": ("rehearsal.repr:RePR", "Learns each task afresh, then merges it into a long-term network"),
    "rehearsal": ("rehearsal.stored:Rehearsal", "Distils earlier tasks on a fixed memory of real states"),
    "clear": ("rehearsal.clear:Clear", "Replays stored transitions off-policy, with behaviour cloning"),
    "agem": ("rehearsal.agem:AGEM", "Removes the part of the gradient that would harm a memory"),
    "gdumb": ("rehearsal.gdumb:GDumb", "Deploys a fresh network, distilled from a memory alone"),
    "continual_backprop": ("plasticity.continual_backprop:ContinualBackprop", "Keeps replacing the least useful units"),
    "redo": ("plasticity.redo:ReDo", "Resets dormant units now and then"),
    "shrink_perturb": ("plasticity.shrink_perturb:ShrinkAndPerturb", "Shrinks the weights and adds fresh noise"),
    "l2_init": ("plasticity.l2_init:L2Init", "Pulls the weights towards their initial values"),
    "separate": ("structure.separate:Separate", "A network for each task"),
    "progressive": ("structure.progressive:Progressive", "A column for each task, fed by the frozen earlier ones"),
    "packnet": ("structure.packnet:PackNet", "Prunes, retrains and freezes a share of the weights for each task"),
    "hat": ("structure.hat:HAT", "Learns which units each task uses, and holds their weights still"),
    "xdg": ("structure.xdg:XdG", "Silences a fixed random share of the units for each task"),
    "vcl": ("structure.vcl:VCL", "Gaussian weights, with each posterior as the next task's prior"),
    "imm": ("regularization.imm:IMM", "Deploys a merge of each task's final weights"),
    "ebll": ("rehearsal.ebll:EBLL", "LwF that also holds a learned code of each old task's features"),
    "gem": ("rehearsal.gem:GEM", "Turns the gradient until it harms no old task's memory"),
    "dmc": ("rehearsal.dmc:DMC", "Learns each task afresh, then fits a new network to the old one and to it"),
    "c_chain": ("plasticity.c_chain:CChain", "Limits how much an update changes the outputs on other states"),
    "normalize_project": ("plasticity.normalize_project:NormalizeProject", "LayerNorm, with weights of a fixed norm"),
    "parseval": ("plasticity.parseval:Parseval", "Keeps the hidden layers' weights orthogonal"),
    "progress_compress": (
        "structure.progress_compress:ProgressCompress",
        "Learns each task in an active column, then distils it into a base under EWC",
    ),
    "pathnet": ("structure.pathnet:PathNet", "Evolves a path through modules for each task, and freezes it"),
    "den": ("structure.den:DEN", "Retrains the units that a task uses, splits those that drift, and adds new ones"),
    "fromp": ("regularization.fromp:FROMP", "Holds the outputs on a few memorable states, under a kernel"),
    "icarl": ("rehearsal.icarl:ICaRL", "For classifiers: herded exemplars, and the nearest class mean"),
    "brain_inspired_replay": (
        "rehearsal.brain_inspired:BrainInspiredReplay",
        "For classifiers: replays from a VAE that the classifier is part of",
    ),
}
METHODS = Registry["type[Method]"](
    "method",
    "clrl.Method",
    {name: (f"clrl.methods.{path}", summary) for name, (path, summary) in _BUILT_IN.items()},
)
find_method = METHODS.find


def register_method(name: str, method: "type[Method]") -> None:
    """Make a subclass of `clrl.Method` available under `name` in a config's `methods`."""
    METHODS.register(name, method)
