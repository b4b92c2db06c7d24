"""Sets up the worker's copy of a scene to render the surface passes: vcn_rest, vcn_object and vcn_count.

Cycles adds up the AOVs of every transparent surface that a ray goes through. So each material is cut down to where it
is opaque, and writes only there. vcn_count says how many surfaces wrote a pixel.
"""

import bpy
from bpy.types import Material, Node, NodeSocket, NodeTree, Scene, ViewLayer

AOVS = {"vcn_rest": "COLOR", "vcn_object": "VALUE", "vcn_count": "VALUE"}
SURFACES = {"MESH", "CURVE", "SURFACE", "FONT", "META", "CURVES", "POINTCLOUD"}  # the types of object that have one

Value = NodeSocket | float


def prepare(scene: Scene, layer: ViewLayer) -> None:
    if scene.render.engine != "CYCLES" and bpy.app.version < (5, 0):
        layer.material_override = None  # EEVEE rendered the other passes without it
    sample_once(scene, layer)
    choose_aovs(layer)
    fill_slots(bpy.data.materials.new("vcn blank"))
    for tree in [*bpy.data.node_groups, *(material.node_tree for material in bpy.data.materials if material.node_tree)]:
        for node in [node for node in tree.nodes if node.type == "OUTPUT_AOV"]:
            tree.nodes.remove(node)
    for material in bpy.data.materials:
        if not material.is_grease_pencil:
            rewire(material, layer.pass_alpha_threshold)


def sample_once(scene: Scene, layer: ViewLayer) -> None:
    """One ray through each pixel's centre, which ends at the first opaque surface."""
    cycles = scene.cycles
    scene.render.engine, scene.render.use_freestyle = "CYCLES", False
    scene.world = None
    if getattr(layer, "world_override", None):
        layer.world_override = None
    cycles.samples, layer.samples, cycles.max_bounces = 1, 0, 0
    cycles.pixel_filter_type, cycles.filter_width = "BLACKMAN_HARRIS", 0.01
    cycles.use_denoising = cycles.use_adaptive_sampling = cycles.use_guiding = cycles.use_light_tree = False


def choose_aovs(layer: ViewLayer) -> None:
    """Z stays, for the reader to hold against the shot's."""
    for owner in (layer, layer.cycles):
        for entry in owner.bl_rna.properties:
            if entry.identifier.startswith(("use_pass_", "denoising_store_passes")) and not entry.is_readonly:
                setattr(owner, entry.identifier, entry.identifier in ("use_pass_z", "use_pass_combined"))
    while layer.aovs:
        layer.aovs.remove(layer.aovs[0])
    for name, kind in AOVS.items():
        aov = layer.aovs.add()
        aov.name, aov.type = name, kind


def fill_slots(blank: Material) -> None:
    """Whatever has no material gets one, since Cycles' default writes no AOV."""
    filler = _filler(blank)
    for owner in bpy.data.objects:
        if owner.type not in SURFACES:
            continue
        if not owner.material_slots:
            owner.data.materials.append(blank)
        for index, material in enumerate(owner.data.materials):  # an object's empty slot falls back on these
            if material is None:
                owner.data.materials[index] = blank
        if any(modifier.type == "NODES" for modifier in owner.modifiers):  # what nodes make has slots of its own
            owner.modifiers.new("vcn blank", "NODES").node_group = filler


def _filler(blank: Material) -> NodeTree:
    """Geometry nodes that put a material in empty slots."""
    tree = bpy.data.node_groups.new("vcn blank", "GeometryNodeTree")
    for side in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=side, socket_type="NodeSocketGeometry")
    replace = _node(tree, "GeometryNodeReplaceMaterial", tree.nodes.new("NodeGroupInput").outputs[0])
    replace.inputs["New"].default_value = blank
    _node(tree, "NodeGroupOutput", replace.outputs[0])
    return tree


def rewire(material: Material, threshold: float) -> None:
    """Keep the displacement, the volume and the holes. No other texture is then loaded."""
    if bpy.app.version < (5, 0) and not material.use_nodes:
        material.use_nodes = True
        material.node_tree.nodes.clear()  # any that it has were not in use
    tree = material.node_tree
    output = tree.get_output_node("CYCLES") or tree.nodes.new("ShaderNodeOutputMaterial")
    if output.inputs["Volume"].is_linked and not output.inputs["Surface"].is_linked:
        return
    # Blender takes depth from the first surface whose alpha reaches the threshold.
    opaque = _math(tree, "LESS_THAN", transparency(tree, output.inputs["Surface"]), 1 - threshold + 1e-6)
    clear, solid = (tree.nodes.new(kind).outputs[0] for kind in ("ShaderNodeBsdfTransparent", "ShaderNodeBsdfDiffuse"))
    solid.node.inputs["Color"].default_value = (0, 0, 0, 1)
    tree.links.new(_node(tree, "ShaderNodeMixShader", opaque, clear, solid).outputs[0], output.inputs["Surface"])
    rest = _node(tree, "ShaderNodeVectorMath", tree.nodes.new("ShaderNodeTexCoord").outputs["Generated"], opaque)
    rest.operation = "MULTIPLY"
    random = _math(tree, "MULTIPLY", tree.nodes.new("ShaderNodeObjectInfo").outputs["Random"], opaque)
    for name, value in zip(AOVS, (rest.outputs[0], random, opaque), strict=True):
        aov = tree.nodes.new("ShaderNodeOutputAOV")
        aov.aov_name = name
        _feed(tree, aov.inputs[AOVS[name].title()], value)


def transparency(tree: NodeTree, shader: NodeSocket) -> Value:
    """The share of light that the shader linked to this input lets straight through."""
    link = next((link for link in shader.links if not link.is_muted), None)
    if link is None:
        return 0.0
    node, output = link.from_node, link.from_socket
    if node.mute:
        through = [inner.from_socket for inner in node.internal_links if inner.to_socket == output]
        return transparency(tree, through[0]) if through else 0.0
    match node.type:
        case "BSDF_TRANSPARENT":
            return _value(node.inputs["Color"])
        case "BSDF_PRINCIPLED":
            return _math(tree, "SUBTRACT", 1.0, _value(node.inputs["Alpha"]))
        case "REROUTE":
            return transparency(tree, node.inputs[0])
        case "ADD_SHADER":
            return _math(tree, "ADD", *(transparency(tree, each) for each in node.inputs))
        case "MIX_SHADER":
            first, second = (transparency(tree, each) for each in node.inputs[1:])
            return _node(tree, "ShaderNodeMapRange", _value(node.inputs[0]), 0.0, 1.0, first, second).outputs[0]
        case "GROUP" if node.node_tree and output.type == "SHADER":
            return _through_group(tree, node, output.identifier)
        case "GROUP_INPUT" if output.type == "SHADER":
            name = _twin(output.identifier)
            if name not in node.outputs:
                tree.interface.new_socket(name, in_out="INPUT", socket_type="NodeSocketFloat")
            return node.outputs[name]
    return 0.0


def _through_group(tree: NodeTree, node: Node, identifier: str) -> Value:
    """A group gets a second socket beside each shader socket, which carries that shader's transparency."""
    group, name = node.node_tree, _twin(identifier)
    end = next((each for each in group.nodes if each.type == "GROUP_OUTPUT" and each.is_active_output), None)
    if end is None:
        return 0.0
    if name not in node.outputs:
        group.interface.new_socket(name, in_out="OUTPUT", socket_type="NodeSocketFloat")
        value = transparency(group, next(each for each in end.inputs if each.identifier == identifier))
        _feed(group, end.inputs[name], value)
    for shader in [each for each in node.inputs if _twin(each.identifier) in node.inputs]:
        twin = _twin(shader.identifier)
        value = transparency(tree, shader)
        _feed(tree, node.inputs[twin], value)
    return node.outputs[name]


def _twin(identifier: str) -> str:
    return f"vcn transparency {identifier}"


def _value(socket: NodeSocket) -> Value:
    """What an input is given: the output linked to it, or else its number or its colour's mean."""
    for link in socket.links:
        if not link.is_muted:
            return link.from_socket
    return sum(socket.default_value[:3]) / 3 if socket.type == "RGBA" else socket.default_value


def _math(tree: NodeTree, operation: str, *values: Value) -> NodeSocket:
    node = _node(tree, "ShaderNodeMath", *values)
    node.operation = operation
    return node.outputs[0]


def _node(tree: NodeTree, kind: str, *values: Value) -> Node:
    node = tree.nodes.new(kind)
    for socket, value in zip(node.inputs, values, strict=False):
        _feed(tree, socket, value)
    return node


def _feed(tree: NodeTree, socket: NodeSocket, value: Value) -> None:
    if isinstance(value, NodeSocket):
        tree.links.new(value, socket)
    else:
        socket.default_value = value
