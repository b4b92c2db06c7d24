"""The panel in Render Properties."""

import textwrap

import bpy

from .operators import Cancel, Export, Generate, Pick, Preview, Resume, Show
from .session import session

LETTER_PIXELS = 7  # labels do not wrap by themselves


class _InRenderProperties:
    bl_space_type, bl_region_type, bl_context = "PROPERTIES", "WINDOW", "render"

    def form(self) -> bpy.types.UILayout:
        self.layout.use_property_split, self.layout.use_property_decorate = True, False
        return self.layout.column()


class VCN_PT_main(_InRenderProperties, bpy.types.Panel):
    bl_label = "Video ControlNet"

    def draw(self, context: bpy.types.Context) -> None:
        settings, form = context.scene.videocontrolnet, self.form()
        for name in ("prompt", "negative_prompt", "model", "seed", "strength", "kept"):
            form.prop(settings, name)
        form.row().prop(settings, "control")
        form.prop(settings, "reuse_passes")
        row = self.layout.row(align=True)
        row.scale_y = 1.4
        if session.process:
            row.progress(factor=session.process.share, text=f"{session.process.stage} {session.process.share:.0%}")
            row.operator(Cancel.bl_idname, text="", icon="CANCEL")
        else:
            row.operator(Generate.bl_idname, icon="RENDER_ANIMATION")
            if session.resumable:
                row.operator(Resume.bl_idname, icon="PLAY")
        if session.notes:
            _paragraphs(self.layout.box(), context, session.notes, alert=session.failed)
        if Show.poll(context):
            self.layout.operator(Show.bl_idname, icon="SEQUENCE")


class VCN_PT_looks(_InRenderProperties, bpy.types.Panel):
    bl_label, bl_parent_id = "Looks", "VCN_PT_main"

    def draw(self, context: bpy.types.Context) -> None:
        settings, form, preview = context.scene.videocontrolnet, self.form(), session.preview
        form.prop(settings, "looks")
        row = form.row(heading="Set at Frame")
        row.prop(settings, "use_root", text="")
        row.prop(settings, "root", text="")
        self.layout.operator(Preview.bl_idname, icon="RENDER_STILL")
        if preview.get("scene") != context.scene.name:
            return
        grid = self.layout.grid_flow(row_major=True, columns=2, even_columns=True)
        chosen = settings.use_root and (settings.root, settings.seed, settings.prompt)
        for index, look in enumerate(preview["looks"]):
            cell = grid.column(align=True)
            cell.template_icon(session.thumbnails[look["file"]].icon_id, scale=7)
            picked = chosen == (preview["frame"], look["seed"], look["prompt"])
            cell.operator(Pick.bl_idname, text=f"Seed {look['seed']}", depress=picked).index = index
        _paragraphs(self.layout, context, [preview["estimate"]])
        self.layout.operator("wm.path_open", text="Open Contact Sheet", icon="IMAGE_DATA").filepath = preview["sheet"]


class VCN_PT_advanced(_InRenderProperties, bpy.types.Panel):
    bl_label, bl_parent_id = "Advanced", "VCN_PT_main"
    bl_options = {"DEFAULT_CLOSED"}  # noqa: RUF012 (Blender wants a set)

    def draw(self, context: bpy.types.Context) -> None:
        form = self.form()
        for name in ("folder", "more", "full_colour", "surface"):
            form.prop(context.scene.videocontrolnet, name)
        self.layout.operator(Export.bl_idname, icon="EXPORT")


def _paragraphs(layout: bpy.types.UILayout, context: bpy.types.Context, texts: list[str], alert: bool = False) -> None:
    column = layout.column(align=True)
    column.alert = alert
    letters = context.region.width / (LETTER_PIXELS * (context.preferences.system.ui_scale or 1))
    for text in texts:
        for line in textwrap.wrap(text, max(20, int(letters) - 4)):
            column.label(text=line, translate=False)


CLASSES = (VCN_PT_main, VCN_PT_looks, VCN_PT_advanced)
