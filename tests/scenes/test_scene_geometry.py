"""The ray caster against geometry that can be worked out on paper."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from videocontrolnet.scenes import props
from videocontrolnet.scenes.generated import SceneShot
from videocontrolnet.scenes.raycast import Solids, cast, sunlight
from videocontrolnet.scenes.world import Body, Part, Scene, Shape, fixed, look_at, pose

WIDTH, HEIGHT, FOCAL = 48, 32, 48
U, V = torch.meshgrid(torch.arange(WIDTH) - 23.5, torch.arange(HEIGHT) - 15.5, indexing="xy")
LEVEL = fixed(look_at((0, 0, 2), (0, 1, 2)))
INSIDE = {
    Shape.BOX: lambda x, y, z: x == x,
    Shape.BALL: lambda x, y, z: x**2 + y**2 + z**2 <= 1,
    Shape.CYLINDER: lambda x, y, z: x.hypot(y) <= 1,
    Shape.CONE: lambda x, y, z: x.hypot(y) <= (1 - z) / 2,
    Shape.DOME: lambda x, y, z: z <= 1 - 2 * (x**2 + y**2),
}


def shoot(*bodies, camera=LEVEL):
    return SceneShot(Scene(bodies, camera, focal=FOCAL / WIDTH), 2, (WIDTH, HEIGHT))


def panel(distance, half_width, speed=0.0):
    return Body([Part(Shape.BOX, (half_width, 1e-3, 50))], lambda t: pose((speed * t, distance + 1e-3, 0)))


def test_ground_has_planar_depth_and_an_upward_normal_under_an_empty_sky():
    shot = shoot(Body(props.ground(500), fixed(pose())))
    assert torch.allclose(shot.depth(0), torch.where(V > 0, 2 * FOCAL / V, torch.inf), rtol=1e-4)
    assert torch.allclose(shot.normal(0), torch.tensor([0.0, -1, 0])[:, None, None] * (V > 0), atol=1e-5)
    assert torch.equal(shot.object_index(0), (V > 0).int())


def test_ball_has_the_depth_and_normals_of_its_equation():
    shot = shoot(Body([Part(Shape.BALL, (1, 1, 1))], fixed(pose((0.5, 5, 2), 0.3, 0.7))))
    rays, centre = torch.stack([U / FOCAL, V / FOCAL, torch.ones_like(U)]), torch.tensor([0.5, 0, 5])[:, None, None]
    a, b = rays.square().sum(0), (rays * centre).sum(0)
    depth = ((b - (b * b - a * (centre.square().sum() - 1)).sqrt()) / a).nan_to_num(torch.inf)
    hit = depth.isfinite()
    assert hit.sum() > 200
    assert torch.allclose(shot.depth(0), depth, atol=1e-3)
    assert torch.allclose(shot.normal(0)[:, hit], (rays * depth - centre)[:, hit], atol=2e-3)


@given(st.sampled_from(Shape), st.tuples(*[st.floats(0.5, 1.5)] * 3), st.tuples(*[st.floats(-3, 3)] * 3))
def test_any_shape_in_any_pose_is_hit_where_marching_first_enters_it(shape, radii, angles):
    placement = torch.tensor(pose((0, 0, 5), *angles)).float()
    rays = torch.stack([U / FOCAL, V / FOCAL, torch.ones_like(U)], -1)[::3, ::3].reshape(1, -1, 3)
    hits = cast(Solids.of([[Part(shape, radii, placement.numpy())]]), torch.zeros(1, 3), rays)

    def inside(points):
        unit = (points - placement[:3, 3]) @ placement[:3, :3] / torch.tensor(radii)
        return (unit.abs() <= 1).all(-1) & INSIDE[shape](*unit.unbind(-1))

    steps = torch.arange(2, 8, 0.01)
    marched = torch.where(inside(rays[..., None, :] * steps[:, None]), steps, torch.inf).amin(-1)
    found = marched.isfinite()
    assert found.any()
    assert ((marched - hits.distance)[found] - 0.005).abs().max() < 0.006
    assert (hits.surface & ~found).sum() <= 2  # a ray may graze a corner between two steps
    assert not inside(hits.point + 1e-3 * hits.normal)[hits.surface].any()
    assert ((hits.normal * rays).sum(-1)[hits.surface] < 1e-3).all()


def test_a_sliding_panel_moves_by_its_parallax_and_hides_the_strip_before_it():
    shot = shoot(panel(12, 50), panel(6, 1, speed=0.5))  # 16 pixels wide, at 4 pixels a frame
    forward, backward = shot.forward(0), shot.backward(1)
    assert torch.allclose(forward.flow, torch.stack([4.0 * (U.abs() < 8), 0 * U]), atol=1e-3)
    assert torch.allclose(backward.flow, torch.stack([-4.0 * ((U - 4).abs() < 8), 0 * U]), atol=1e-3)
    assert torch.equal(~forward.visible, (U > 8) & (U < 12))
    assert torch.equal(~backward.visible, (U > -8) & (U < -4))


def test_the_sky_moves_with_the_cameras_turn_alone():
    def camera(t):
        return look_at((3 * t, 0, 2), (3 * t + math.sin(0.1 * t), math.cos(0.1 * t), 2))

    motion = shoot(Body([Part(Shape.BALL, (1, 1, 1))], fixed(pose((0, -9, 0)))), camera=camera).forward(0)
    landing = FOCAL * torch.tan(torch.atan(U / FOCAL) - 0.1)
    assert torch.allclose(motion.flow[0], landing - U, atol=1e-3)
    assert torch.equal(motion.visible[8:24], (landing >= -24)[8:24])


def test_a_spinning_cylinder_turns_its_far_rim_out_of_sight():
    shot = shoot(Body([Part(Shape.CYLINDER, (2, 2, 50))], lambda t: pose((0, 6, 0), yaw=0.6 * t)))
    motion, normal, surface = shot.forward(0), shot.normal(0), shot.depth(0).isfinite()
    angle = torch.atan2(normal[0], -normal[2]) + 0.6  # from the line to the camera; seen up to acos(2 / 6)
    assert torch.allclose((U + motion.flow[0])[surface], (FOCAL * angle.sin() / (3 - angle.cos()))[surface], atol=0.01)
    assert torch.equal(motion.visible[16, surface[16]], (angle < math.acos(1 / 3))[16, surface[16]])
    assert not motion.visible[16, surface[16]].all()


def test_a_ball_under_the_noon_sun_shades_a_disc():
    solids = Solids.of([[*props.ground(), Part(Shape.BALL, (1, 1, 1), pose((0, 0, 9)))]])
    rays = torch.stack([U / 20, V / 20, -torch.ones_like(U)], -1).reshape(1, -1, 3)
    hits = cast(solids, torch.tensor([[0.0, 0, 2]]), rays)
    light = sunlight(solids, hits, torch.tensor([[0.0, 0, 1]]))
    assert light.view(HEIGHT, WIDTH).numpy() == pytest.approx((U.hypot(V) > 10).float().numpy())
