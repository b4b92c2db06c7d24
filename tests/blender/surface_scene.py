"""Unit cards at z = 0 before a wall, each made in another way, and a flag that moves and stretches. Needs bpy."""

import bpy

NAMES = (
    "no material",
    "empty slot",
    "empty object slot",
    "no nodes",
    "own aov",
    "linked material",
    "linked object",
    "instance 1",
    "instance 2",
    "geometry nodes",
    "geometry nodes instance",
    "cut by alpha",
    "cut by mix",
    "cut in group",
    "cut linked",
)
CARDS = {name: (k % 5 * 1.5 - 3.5, k // 5 * 1.5 - 3) for k, name in enumerate(NAMES)}  # their lower left corners


def card(name, material=None, size=1):
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata([(0, 0, 0), (size, 0, 0), (size, size, 0), (0, size, 0)], [], [(0, 1, 2, 3)])
    if material:
        mesh.materials.append(material)
    return bpy.data.objects.new(name, mesh)


def place(owner, name=None):
    bpy.context.scene.collection.objects.link(owner)
    owner.location = (*CARDS.get(name or owner.name, (0, 0)), 0)
    return owner


def node(tree, kind, *inputs):
    made = tree.nodes.new(kind)
    for given, socket in zip(inputs, made.inputs, strict=False):
        if given is not None:
            tree.links.new(given, socket)
    return made


def material(name, shader=None):
    made = bpy.data.materials.new(name)
    made.use_nodes = True
    if shader:
        made.node_tree.links.new(shader(made.node_tree), made.node_tree.get_output_node("ALL").inputs["Surface"])
    return made


def checker(tree):
    squares = node(tree, "ShaderNodeTexChecker")
    squares.inputs["Scale"].default_value = 4
    return squares.outputs[1]


def by_alpha(tree):
    shader = node(tree, "ShaderNodeBsdfPrincipled")
    tree.links.new(checker(tree), shader.inputs["Alpha"])
    return shader.outputs[0]


def by_mix(tree, clear=None):
    clear = node(tree, "NodeReroute", clear or node(tree, "ShaderNodeBsdfTransparent").outputs[0]).outputs[0]
    return node(tree, "ShaderNodeMixShader", checker(tree), node(tree, "ShaderNodeEmission").outputs[0], clear).outputs[
        0
    ]


def group(kind, socket):
    made = bpy.data.node_groups.new("Group", kind)
    for side in ("INPUT", "OUTPUT"):
        made.interface.new_socket("Main", in_out=side, socket_type=socket)
    return made


def in_group(tree):
    inner = group("ShaderNodeTree", "NodeSocketShader")
    node(inner, "NodeGroupOutput", by_mix(inner, node(inner, "NodeGroupInput").outputs[0]))
    user = node(tree, "ShaderNodeGroup")
    user.node_tree = inner
    tree.links.new(node(tree, "ShaderNodeBsdfTransparent").outputs[0], user.inputs[0])
    return user.outputs[0]


def add_linked(file):
    linked = card("linked object")
    linked.data.materials.append(None)
    blocks = {material("linked material"), material("cut linked", in_group), linked}
    bpy.data.libraries.write(str(file), blocks, fake_user=True)
    bpy.data.batch_remove(blocks)
    with bpy.data.libraries.load(str(file), link=True) as (_, taken):
        taken.materials, taken.objects = ["linked material", "cut linked"], ["linked object"]
    for each in taken.materials:
        place(card(each.name, each))
    add_instances(taken.objects[0], "linked object")


def add_instances(owner, *names):
    collection = bpy.data.collections.new("Instanced")
    collection.objects.link(owner)
    for name in names:
        empty = place(bpy.data.objects.new(f"{name} empty", None), name)
        empty.instance_type, empty.instance_collection = "COLLECTION", collection


def add_geometry_nodes(name, instanced):
    tree = group("GeometryNodeTree", "NodeSocketGeometry")
    moved = node(tree, "GeometryNodeTransform", node(tree, "GeometryNodeMeshGrid").outputs[0])
    moved.inputs["Translation"].default_value = (0.5, 0.5, 0)
    last = node(tree, "GeometryNodeGeometryToInstance", moved.outputs[0]) if instanced else moved
    node(tree, "NodeGroupOutput", last.outputs[0])
    place(card(name)).modifiers.new("Nodes", "NODES").node_group = tree


def add_flag():
    flag = place(card("flag", bpy.data.materials["Opaque"]))
    flag.shape_key_add()
    stretch = flag.shape_key_add()
    for corner in (1, 2):
        stretch.data[corner].co.x = 2
    for frame in (0, 4):
        flag.location, stretch.value = (frame / 4 - 2, 1.5, 0.5), frame / 4
        flag.keyframe_insert("location", frame=frame)
        stretch.keyframe_insert("value", frame=frame)


def build(folder):
    scene = bpy.context.scene
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    scene.camera.location, scene.camera.rotation_euler = (0.01, 0.02, 8), (0, 0, 0)
    scene.camera.data.lens = scene.camera.data.sensor_width  # 16 pixels a unit
    scene.render.resolution_x, scene.render.resolution_y, scene.frame_end = 128, 104, 3
    place(card("wall", material("Opaque"), 40)).location = (-20, -20, -1)
    place(card("no material"))
    place(card("empty slot")).data.materials.append(None)
    place(card("empty object slot")).data.materials.append(None)
    bpy.data.objects["empty object slot"].material_slots[0].link = "OBJECT"
    unused = material("no nodes", by_alpha if bpy.app.version < (5, 0) else None)
    unused.use_nodes = False
    own = material("own aov")
    node(own.node_tree, "ShaderNodeOutputAOV", checker(own.node_tree)).aov_name = "vcn_rest"
    bpy.context.view_layer.aovs.add().name = "vcn_rest"
    cuts = {"cut by alpha": by_alpha, "cut by mix": by_mix, "cut in group": in_group}
    for each in (unused, own, *(material(name, shader) for name, shader in cuts.items())):
        place(card(each.name, each))
    add_linked(folder / "library.blend")
    add_instances(card("instanced"), "instance 1", "instance 2")
    add_geometry_nodes("geometry nodes", False)
    add_geometry_nodes("geometry nodes instance", True)
    add_flag()
    bpy.ops.wm.save_as_mainfile(filepath=str(folder / "shot.blend"))
    return scene
