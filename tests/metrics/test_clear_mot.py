import json
from random import Random

import motrics
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from videocontrolnet.apps.cli import main
from videocontrolnet.errors import InputError, SettingsError
from videocontrolnet.metrics.clear_mot import clear_mot, compare
from videocontrolnet.metrics.track_files import Box, Layout, Tracks, read_tracks
from videocontrolnet.workflows.object_tracks import open_tracks

VKITTI1 = (
    "frame tid label truncated occluded alpha l t r b w3d h3d l3d x3d y3d z3d ry rx rz truncr occupr orig_label moving "
    "model color"
)
VKITTI2 = "frame cameraID trackID left right top bottom number_pixels truncation_ratio occupancy_ratio isMoving"
TIMES = range(5)


def place(t, lane):
    """Left, top, right and bottom of a box that moves too fast to match itself a frame later."""
    return 30 * t, 100 * lane, 30 * t + 60, 100 * lane + 40


def mot(t, lane, rest="1,-1,-1,-1", first=1, track=None):
    return f"{t + first},{lane if track is None else track},{30 * t},{100 * lane},60,40,{rest}"


def kitti(t, lane, label="Car", truncated=0, occluded=0, first=0, corners=None):
    box = " ".join(map(str, corners or place(t, lane)))
    return f"{t + first} {-1 if label == 'DontCare' else lane} {label} {truncated} {occluded} -1.5 {box} 1 1 4 0 1 9 0"


def vkitti1(t, lane, label="Car", truncated=0):
    left, top, right, bottom = place(t, lane)
    return f"{t} {lane} {label} {truncated} 0 0 {left} {top} {right - 1} {bottom - 1} {'0 ' * 10}1 Car 0 Sedan Black"


def vkitti2(t, lane, camera=0, occupancy=0.9):
    left, top, right, bottom = place(t + 9 * camera, lane)
    return f"{t} {camera} {lane} {left} {right - 1} {top} {bottom - 1} 2000 0 {occupancy} False"


@pytest.fixture
def write(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_bytes("\n".join(rows).encode())
        return tmp_path / name

    return write


@pytest.fixture
def score(write):
    def score(found, truth, camera=0, **choices):
        files = read_tracks(write("found.txt", found), camera), read_tracks(write("truth.txt", truth), camera)
        return clear_mot([compare(*files, **choices)])

    return score


def run(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main(["mot", *map(str, words)])
    return stop.value.code, *capsys.readouterr()


def test_tud_campus_gives_the_published_figures(shared, capsys):
    folder = shared / "data/public/mot"
    _, out, _ = run(capsys, folder / "results/TUD-Campus.txt", "--truth", folder / "TUD-Campus/gt/gt.txt", "--json")
    ratios = {"mota": 0.526462, "motp": 0.722799, "recall": 0.582173, "precision": 0.941441, "idf1": 0.557659}
    objects = {"frames": 71, "objects": 8, "mostly_tracked": 1, "partly_tracked": 6, "mostly_lost": 1}
    faults = {"false_positives": 13, "misses": 150, "id_switches": 7, "fragmentations": 7, "matches": 209}
    shares = {"mostly_tracked_ratio": 1 / 8, "mostly_lost_ratio": 1 / 8}
    assert json.loads(out) == pytest.approx(ratios | objects | faults | shares, abs=1e-6)


def test_each_kind_of_fault_is_counted(score):
    found = [mot(t, 1, track=7 if t < 2 else 8) for t in (0, 1, 3, 4)] + [mot(0, 3)]
    scores = score(found, [mot(t, lane) for t in TIMES for lane in (1, 2)])
    assert (scores.misses, scores.false_positives, scores.id_switches, scores.fragmentations) == (6, 1, 1, 1)
    assert (scores.mota, scores.motp, scores.precision, scores.recall) == pytest.approx((0.2, 1, 0.8, 0.4))
    assert (scores.mostly_tracked_ratio, scores.mostly_lost_ratio) == (0, 0.5)


FILES = {
    "mot": [mot(t, 1) for t in TIMES],
    "mot from 0": [mot(t, 1, first=0) for t in TIMES],
    "mot17": [mot(t, 1, "1,1,0.8") for t in TIMES],
    "kitti": [kitti(t, 1) for t in TIMES],
    "kitti from 1": [kitti(t, 1, first=1) for t in TIMES],
    "vkitti1": [VKITTI1] + [vkitti1(t, 1, truncated=1) for t in TIMES],
    "vkitti2": [VKITTI2] + [vkitti2(t, 1, camera) for t in TIMES for camera in (0, 1)],
}


@pytest.mark.parametrize(
    ("found", "truth"),
    [(found, truth) for found in ("mot", "mot from 0", "kitti") for truth in ("mot", "kitti", "vkitti1", "vkitti2")]
    + [
        ("mot", "mot from 0"),
        ("mot", "mot17"),
        ("kitti", "mot17"),
        ("kitti from 1", "mot"),
        ("mot", "kitti from 1"),
        ("vkitti2", "mot"),
    ],
)
def test_the_same_boxes_in_any_two_formats_match_exactly(score, found, truth):
    scores = score(FILES[found], FILES[truth])
    assert (scores.mota, scores.motp, scores.matches) == (1, 1, 5)


def test_a_tracker_that_counts_from_zero_and_starts_late_is_lined_up(score):
    assert score(FILES["mot from 0"][2:], FILES["kitti"]).matches == 3
    assert score(FILES["mot"][2:], FILES["kitti"]).matches == 3
    assert score(FILES["mot"], [kitti(t, 1, first=20) for t in TIMES], offset=19).mota == 1


def test_mot17_excuses_distractors_and_leaves_flagged_boxes_out(score):
    rests = {1: "1,1,1", 2: "0,7,1", 3: "0,3,1", 4: "0,1,1", 5: "0,8,1"}  # walker, still person, car, unscored, dummy
    scores = score([mot(0, lane) for lane in (1, 2, 3)], [mot(0, lane, rest) for lane, rest in rests.items()])
    assert (scores.matches, scores.false_positives, scores.misses) == (1, 1, 0)


def test_kitti_excuses_what_its_benchmark_does(score):
    truth = [
        kitti(0, 1),
        kitti(0, 2, "Van"),
        kitti(0, 3, truncated=1),
        kitti(0, 4, occluded=3),
        kitti(0, 5, "Pedestrian"),
    ]
    truth += [kitti(0, 6, "DontCare", corners=(0, 590, 500, 700)), kitti(0, 7, "DontCare")]
    found = [kitti(0, lane) for lane in (1, 2, 3, 6, 9)] + [kitti(0, 8, corners=(0, 800, 60, 820))]
    found += [kitti(0, 5, "Pedestrian")]
    scores = score(found, truth)
    assert (scores.matches, scores.false_positives, scores.misses) == (1, 1, 0)
    assert score(found, truth, kind="person").mota == 1
    with pytest.raises(SettingsError, match="car, pedestrian, van"):
        score(found, truth, kind="tram")


@pytest.mark.parametrize("seed", range(5))
def test_crowded_kitti_scenes_agree_with_the_librarys_own_protocol(score, tmp_path, seed):
    random, truth, found = Random(seed), [], []
    for t in range(20):
        for lane, label in enumerate(["Car"] * 5 + ["Van", "Truck", "Pedestrian", "DontCare"]):
            left, top, side = random.uniform(0, 150), random.uniform(0, 50), random.uniform(15, 80)
            corners = (left, top, left + side, top + side)
            truth.append(kitti(t, lane, label, random.choice([0, 0, 0, 1]), random.randint(0, 3), corners=corners))
            near = [edge + random.uniform(-7, 7) for edge in corners]
            found += [kitti(t, lane + 10 * (t // 8), corners=near) + " 0.9"] * (random.random() < 0.8)
    scores = score(found, truth)
    true, regions = motrics.load_kitti_gt(tmp_path / "truth.txt")
    boxes = motrics.preprocess_kitti(true, motrics.load_kitti(tmp_path / "found.txt"), "car", ignore_regions=regions)
    expected = motrics.compute_clear(*boxes)
    assert (scores.mota, scores.motp, scores.id_switches) == (expected.mota, expected.motp, expected.num_switches)


def test_virtual_kitti_leaves_out_hidden_vehicles_and_vans(score, write):
    found = [mot(0, lane) for lane in (1, 2, 3)]
    first = score(found, [VKITTI1, vkitti1(0, 1), vkitti1(0, 2, "DontCare"), vkitti1(0, 3, "Van")])
    write("info.txt", ["trackID label model color", "1 Car Sedan Black", "2 Car Sedan Red", "3 Van Van White"])
    second = score(found, [VKITTI2, vkitti2(0, 1), vkitti2(0, 2, occupancy=0.3), vkitti2(0, 3)])
    assert first == second and (first.matches, first.mota) == (1, 1)


def test_the_second_camera_has_its_own_boxes(score):
    assert score([mot(9 + t, 1, first=-8) for t in TIMES], FILES["vkitti2"], camera=1).mota == 1


def test_a_tracker_that_found_nothing_scores_zero(score):
    scores = score([], FILES["mot"])
    assert (scores.mota, scores.motp, scores.precision, scores.misses) == (0, None, None, 5)


def test_sequences_are_pooled_without_mixing_ids(write):
    truth = read_tracks(write("truth.txt", FILES["mot"]))
    other = read_tracks(write("other.txt", [mot(t, 1, track=2**70) for t in range(3)]))
    scores = clear_mot([compare(truth, truth), compare(other, truth)])
    assert (scores.objects, scores.id_switches, scores.mota) == (2, 0, pytest.approx(0.8))


@given(st.sets(st.tuples(st.integers(1, 9), st.integers(0, 4)), min_size=1), st.randoms())
def test_recall_is_the_share_found_whatever_the_order_and_ids(present, random):
    boxes = [Box(t, lane, place(t, lane)) for t, lane in sorted(present)]
    found = [box._replace(track=50 - box.track) for box in random.sample(boxes, random.randint(0, len(boxes)))]
    scores = clear_mot([compare(Tracks("a", Layout.MOT, tuple(found), 1), Tracks("b", Layout.MOT, tuple(boxes), 1))])
    assert scores.mota == pytest.approx(len(found) / len(boxes)) == scores.recall


@pytest.mark.parametrize(
    "rows",
    [
        ["\ufeff1,3,10.5,20,30,40,1,-1,-1,-1\r", "\r"],
        ["1.0, 3.0, 10.5, 20, 30, 40"],
        ["1 3 10.5 20 30 40 1 -1 -1 -1"],
        ["1\t3\t10,5\t20,0\t30,0\t40,0\t1,0\t-1,0\t-1\t-1"],
        ["# exported", "1;3;10,5;20;30;40;1;-1;-1;-1;", ";;;;;;"],
        ['"1","3","10.5","20","30","40"'],
        ["frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z", "1,3,10.5,20,30,40,1,-1,-1,-1"],
        ["Track ID,Frame Number,x1,y1,x2,y2", "3,1,10.5,20,40.5,60"],
        ["0,1,2,3,4,5", "1,3,10.5,20,30,40"],
        [",frame,id,x,y,w,h", "0,1,3,10.5,20,30,40"],
    ],
)
def test_files_as_people_save_them(write, rows):
    assert read_tracks(write("tracks.txt", rows)).boxes == (Box(1, 3, (10.5, 20, 40.5, 60)),)


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        ([], "no boxes"),
        (["hello"], "line 1"),
        ([mot(0, 1), "2,1,5,5"], "line 2"),
        ([mot(0, 1), "2,1,5,,5,5,1,-1,-1,-1"], "line 2: the top"),
        ([mot(0, 1), "2,1,5,nan,5,5,1,-1,-1,-1"], "not a number"),
        ([mot(0, 1), "2,1,1,416.5,5,5,5,1,-1,-1,-1"], "line 2: it has 11 fields"),
        (["1,1,n/a,5,5,5,1,-1,-1,-1"], "the left is 'n/a'"),
        (["1,1,5,5,-5,5"], "negative size"),
        (["1.5,1,5,5,5,5"], "whole number"),
        (["1,1,5,5,5,2,5,5,5,5,1,-1,-1,-1"], "no row or header"),
        ([mot(0, 1, track=-1), mot(0, 2, track=-1)], "not detections"),
        ([mot(0, 1, "0,-1,-1,-1")], "no box to score"),
    ],
)
def test_bad_files_are_refused_by_name(score, truth, words):
    with pytest.raises(InputError, match=f"truth.txt.*{words}"):
        score(FILES["mot"], truth)


def test_saved_tracks_are_motchallenge_and_replace_nothing_unasked(write, tmp_path, capsys):
    source, saved = write("kitti.txt", FILES["kitti"]), tmp_path / "saved.txt"
    assert run(capsys, source, "--save-tracks", saved)[0] == 0
    assert saved.read_text().splitlines()[0] == "1,1,0.00,100.00,60.00,40.00,1.000,-1,-1,-1"
    assert "100.00%" in run(capsys, saved, "--truth", source)[1]
    for words in ((source, "--save-tracks", saved), (source, "--save-tracks", source, "--overwrite"), (source,)):
        assert run(capsys, *words)[0] == 2
    assert source.read_text() == "\n".join(FILES["kitti"])


@pytest.fixture
def street(tmp_path, monkeypatch):
    """Eight frames in which a detector sees a walker, whom it once misses, a parked car and one false alarm."""
    pytest.importorskip("norfair")
    from videocontrolnet.models import detector

    def load(labels, *_):
        def detect(picture):
            t = round(float(picture.mean()) * 255)
            seen = [((100, 100, 160, 140), "car")] + [((5 * t, 0, 5 * t + 40, 80), "person")] * (t != 4)
            seen += [((300, 300, 340, 380), "person")] * (t == 2)
            return [detector.Detection(corners, label, 0.9) for corners, label in seen if label in labels]

        return detect

    monkeypatch.setattr(detector, "load_detector", load)
    (tmp_path / "street").mkdir()
    for t in range(8):
        Image.new("RGB", (16, 16), (t, t, t)).save(tmp_path / "street" / f"{t + 1}.png")
    return tmp_path / "street"


def test_frames_are_tracked_for_the_class_that_the_truth_holds(street, write):
    walker = read_tracks(write("walker.txt", [f"{t + 1},1,{5 * t},0,40,80" for t in range(20)]))
    scores = clear_mot([compare(open_tracks(street, walker), walker)])
    assert (scores.frames, scores.matches, scores.false_positives, scores.id_switches) == (8, 7, 0, 0)
    car = read_tracks(write("car.txt", [kitti(t, 1, corners=(100, 100, 160, 140)) for t in range(8)]))
    assert clear_mot([compare(open_tracks(street, car), car)]).mota == 1


@pytest.mark.slow
def test_detr_finds_the_white_car_ahead(shared):
    pytest.importorskip("timm")
    from videocontrolnet.models.detector import load_detector
    from videocontrolnet.readers.files.pictures import open_pictures

    detect = load_detector(["car"], device="cpu")
    found = detect(open_pictures(shared / "data/public/videos/solidWhiteRight.mp4")[0])
    white = (408, 300, 440, 325)
    assert max(motrics.iou(one.corners, white) for one in found) > 0.8


@pytest.mark.parametrize("error", ["#VALUE!", "#N/A", "#DIV/0!", "#NAME?"])
def test_a_spreadsheets_error_is_no_comment(error, tmp_path):
    file, rows = tmp_path / "tracks.txt", "# frame, track\n1,1,10,10,20,20,1,-1,-1,-1\n{},1,10,10,20,20,1,-1,-1,-1\n"
    file.write_text(rows.format(2))
    assert len(read_tracks(file).boxes) == 2
    file.write_text(rows.format(error))
    with pytest.raises(InputError, match="line 3"):
        read_tracks(file)
