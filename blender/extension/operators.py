"""The buttons."""

from collections.abc import Callable

import bpy

from . import sequencer
from .session import Step, session
from .steps import Refusal, pass_steps, preview_step, render_step


class _Starter:
    """Renders the passes, then does the `last_step`, if any."""

    last_step: Callable[[bpy.types.Context], Step] | None = None

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return not session.process

    def execute(self, context: bpy.types.Context) -> set[str]:
        try:
            last = [self.last_step(context)] if self.last_step else []
            session.start([*pass_steps(context), *last])
        except (Refusal, OSError, RuntimeError) as error:
            session.steps, session.notes, session.failed = [], [str(error)], True
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"FINISHED"}


class Generate(_Starter, bpy.types.Operator):
    """Render the passes, generate the shot from them, and load it into the sequencer"""

    bl_idname, bl_label = "videocontrolnet.generate", "Generate Shot"
    last_step = staticmethod(render_step)


class Preview(_Starter, bpy.types.Operator):
    """Render the passes, and try several seeds on the current frame"""

    bl_idname, bl_label = "videocontrolnet.preview", "Preview Looks"
    last_step = staticmethod(preview_step)


class Export(_Starter, bpy.types.Operator):
    """Only render the passes and export the camera, to run vcn elsewhere"""

    bl_idname, bl_label = "videocontrolnet.export", "Export Passes"


class Pick(bpy.types.Operator):
    """Give the shot this look"""

    bl_idname, bl_label, bl_options = "videocontrolnet.pick", "Pick Look", {"UNDO", "INTERNAL"}

    index: bpy.props.IntProperty()

    def execute(self, context: bpy.types.Context) -> set[str]:
        look, settings = session.preview["looks"][self.index], context.scene.videocontrolnet
        settings.prompt, settings.seed = look["prompt"], look["seed"]
        settings.use_root, settings.root = True, session.preview["frame"]
        return {"FINISHED"}


class Cancel(bpy.types.Operator):
    """Stop. Finished frames stay, and Resume goes on from them"""

    bl_idname, bl_label = "videocontrolnet.cancel", "Cancel"

    def execute(self, context: bpy.types.Context) -> set[str]:
        session.stop()
        return {"FINISHED"}


class Resume(bpy.types.Operator):
    """Go on with the work that was stopped, with the passes and settings that it had"""

    bl_idname, bl_label = "videocontrolnet.resume", "Resume"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return session.resumable

    def execute(self, context: bpy.types.Context) -> set[str]:
        session.start(session.steps)
        return {"FINISHED"}


class Show(bpy.types.Operator):
    """Open the last take in the sequencer, in a new window"""

    bl_idname, bl_label = "videocontrolnet.show", "Show Result"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.scene.videocontrolnet.result in bpy.data.scenes

    def execute(self, context: bpy.types.Context) -> set[str]:
        sequencer.show(context, bpy.data.scenes[context.scene.videocontrolnet.result])
        return {"FINISHED"}


CLASSES = (Generate, Preview, Export, Pick, Cancel, Resume, Show)
