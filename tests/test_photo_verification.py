"""Tests for the verdicts and alteration boxes of two images, and for the screen before SIFT."""

from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import pytest
from numpy.random import default_rng
from PIL import Image, ImageDraw, ImageFilter, ImageFont
from synthetic import generate_image, save_image

from devtools.hard_negatives import HARD_NEGATIVE_GENERATORS
from resight import Box, compare
from resight.media.letterbox import Picture
from resight.media.scaling import resize_to_working_size
from resight.media.source import FULL_SPAN, WORKING_AREA
from resight.media.thumbnails import IMAGE_THUMBNAIL_LIMITS, decode_thumbnail, encode_thumbnail
from resight.numerics.geometry import overlap
from resight.retrieval.clip_loading import load_query_clip
from resight.retrieval.pipeline import SearchRequest
from resight.verification.canvas import Registration
from resight.verification.classifier import SimilarityThresholds, load_classifier
from resight.verification.clip import Clip
from resight.verification.frame_matching import Proposal
from resight.verification.photo_alterations import locate_shared_region
from resight.verification.photo_registration import iter_registrations
from resight.verification.photo_screening import is_possible_copy, measure_screen_features
from resight.verification.photo_verifier import classify_photo_pair, verify_image_proposals

pytestmark = pytest.mark.usefixtures("single_core")

FACE_BOX = Box(300, 70, 64, 80)
FIGURE_BOX = Box(90, 110, 110, 220)
THIRD_BOX = Box(180, 20, 260, 300)


def blend_ellipse(photo, overlay, box):
    """Return `photo` with a feathered ellipse of `overlay` in `box`."""
    mask = Image.new("L", photo.shape[1::-1])
    ImageDraw.Draw(mask).ellipse((box.x, box.y, box.x + box.width, box.y + box.height), 255)
    feathered = mask.filter(ImageFilter.GaussianBlur(3))
    return np.asarray(Image.composite(Image.fromarray(overlay), Image.fromarray(photo), feathered))


def replace_detail(photo):
    """Return the detail of another image on the local colours of `photo`."""
    donor = generate_image(77).astype(np.float32)
    blended = donor + cv2.blur(photo - donor, (41, 41))
    return blended.clip(0, 255).astype(np.uint8)


def draw_sign(photo, text):
    image = Image.fromarray(photo)
    draw = ImageDraw.Draw(image)
    draw.rectangle((120, 140, 360, 210), (235, 230, 220))
    draw.text((135, 155), text, (20, 20, 40), ImageFont.load_default(36))
    return np.asarray(image)


def make_picture(pixels):
    return Picture(0, pixels, Box(0, 0, *pixels.shape[1::-1]))


def make_clip(pixels):
    return Clip("image", np.zeros(1), np.zeros((1, 0)), 0, lambda _: make_picture(pixels), None)


def find_copy(query, target):
    """Verify `query` against the thumbnail of `target`; return the evidence of a copy, or None."""
    thumbnail = decode_thumbnail(encode_thumbnail(target, *IMAGE_THUMBNAIL_LIMITS))
    clips = make_clip(resize_to_working_size(query, WORKING_AREA)), make_clip(thumbnail)
    all_evidence, _ = verify_image_proposals(*clips, [Proposal(0, 0, 0)])
    return next((evidence for evidence in all_evidence if evidence.is_copy), None)


@pytest.mark.parametrize(
    ("box", "render_overlay"),
    [
        (FACE_BOX, replace_detail),
        (FIGURE_BOX, lambda photo: generate_image(77)),
        (THIRD_BOX, lambda photo: generate_image(77)),
        (FIGURE_BOX, replace_detail),
        (FIGURE_BOX, lambda photo: cv2.blur(photo, (61, 61))),
        (FIGURE_BOX, lambda photo: np.roll(photo, 7, axis=1)),
    ],
    ids=["face", "figure", "third", "blended", "removed", "shifted"],
)
def test_retouched_photo_is_copy_with_tight_alteration_box(library, tmp_path, box, render_overlay):
    photo = generate_image(5)
    retouched = blend_ellipse(photo, render_overlay(photo), box)
    resized = cv2.resize(retouched, None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)

    match = library.search(save_image(tmp_path / "q.jpg", resized, quality=70))[0]

    assert (match.path.name, match.verdict, match.changes) == ("5.jpg", "copy", ("altered",))
    [alteration] = match.alterations
    assert overlap(alteration.box, box.scale_by(0.8, 0.8)) > 0.7


def test_rewritten_sign_is_copy_with_alteration_box():
    signs = (draw_sign(generate_image(5), text) for text in ("VOTE TODAY", "STAY HOME"))

    [alteration] = find_copy(*signs).alterations

    assert overlap(alteration.box, Box(135, 162, 215, 30)) > 0.6


def test_real_photos_with_face_sized_swap_are_altered_copies(real_data_directory):
    paths = sorted(real_data_directory.glob("test/oxford/jpg/*"))[::100]
    photos = [np.asarray(Image.open(path).convert("RGB").resize((480, 360))) for path in paths]
    box = Box(200, 170, 64, 80)

    copies = [find_copy(blend_ellipse(photo, np.rot90(photo, 2), box), photo) for photo in photos]

    assert all(copies)
    assert all(overlap(copy.alterations[0].box, box) > 0.5 for copy in copies)


@pytest.mark.parametrize("template", ["slides", "pages", "forms"])
def test_documents_on_one_template_are_not_copies(template):
    for seed in range(100, 108):
        render_document = HARD_NEGATIVE_GENERATORS[template](default_rng(seed), generate_image(30))

        assert find_copy(render_document(None), render_document(None)) is None


def test_icons_that_share_only_their_outline_are_not_copies():
    icons = []
    for seed in range(208, 218):
        background = cv2.GaussianBlur(generate_image(seed), None, 8)
        icons.append(HARD_NEGATIVE_GENERATORS["icons"](default_rng(seed), background)(None))

    copy_count = sum(bool(find_copy(*pair)) for pair in combinations(icons, 2))

    assert copy_count == 0


def test_reduced_document_is_unaltered_copy():
    form = HARD_NEGATIVE_GENERATORS["forms"](default_rng(100), generate_image(30))(None)
    reduced = cv2.resize(form, None, fx=0.7, fy=0.7, interpolation=cv2.INTER_AREA)

    assert find_copy(reduced, form).alterations == ()


def test_invoices_on_one_template_are_not_copies(real_data_directory):
    paths = sorted(real_data_directory.glob("cases/invoice-scans/*"))
    invoices = [np.asarray(Image.open(path).convert("RGB")) for path in paths]

    assert not any(find_copy(*pair) for pair in combinations(invoices, 2))
    assert compare(paths[1], paths[3]).verdict == "related"


def test_memes_on_one_template_are_altered_copies(real_data_directory):
    paths = sorted(real_data_directory.glob("cases/meme-template/*"))

    results = [compare(*pair) for pair in combinations(paths, 2)]

    assert {(result.verdict, result.changes) for result in results} == {("copy", ("altered",))}


@pytest.mark.parametrize(
    ("query", "is_likely", "expected_copy", "expected_sift"),
    [
        (generate_image(5)[60:300, 40:340, ::-1].copy(), True, True, False),
        (generate_image(6), False, False, False),
        (generate_image(6), True, False, True),
    ],
    ids=["crop", "unlikely unrelated", "likely unrelated"],
)
def test_sift_runs_only_for_likely_pair_that_screen_cannot_register(
    monkeypatch, query, is_likely, expected_copy, expected_sift
):
    sift_calls = []
    sift = cv2.SIFT

    class RecordingSift:
        @staticmethod
        def create(*arguments, **options):
            sift_calls.append(arguments)
            return sift.create(*arguments, **options)

    monkeypatch.setattr(cv2, "SIFT", RecordingSift)
    proposal = Proposal(0, 0, 0, is_likely=is_likely)

    evidence, _ = verify_image_proposals(make_clip(query), make_clip(generate_image(5)), [proposal])

    assert any(item.is_copy for item in evidence) == expected_copy
    assert bool(sift_calls) == expected_sift


def test_feature_names_equal_those_of_photo_models():
    photo = generate_image(5).copy()
    photo[:90] = 200  # a flat area, without which some features are absent
    retouched_crop = blend_ellipse(photo, generate_image(77), FIGURE_BOX)[:340, :330]
    pair = Registration(np.eye(3), make_picture(retouched_crop), make_picture(photo))

    assert sorted(classify_photo_pair(pair).features) == load_classifier("photo").feature_names
    assert sorted(measure_screen_features(pair)) == load_classifier("photo_screen").feature_names


def test_screen_rejects_hand_held_second_shot_and_passes_crop(real_data_directory):
    first, second = (
        np.asarray(Image.open(real_data_directory / f"test/holidays/{number}.jpg"))
        for number in (127200, 127202)
    )

    shot, crop = (
        next(iter_registrations(make_clip(query), make_clip(first), Proposal(0, 0, 0)))
        for query in (second, first[20:, 30:].copy())
    )

    assert shot.is_refined
    assert not is_possible_copy(shot.pair)
    assert is_possible_copy(crop.pair)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_magnification_is_log_of_enlargement_in_either_order(factor):
    photo = generate_image(5)
    enlarged_crop = cv2.resize(photo[:150, :200], None, fx=factor, fy=factor)
    matrix = np.diag([1 / factor, 1 / factor, 1])
    pair = Registration(matrix, make_picture(enlarged_crop), make_picture(photo))

    for ordered_pair in (pair, pair.swap_sides()):
        magnification = measure_screen_features(ordered_pair)["magnification"]
        assert magnification == pytest.approx(np.log(factor), abs=0.01)


@pytest.mark.parametrize(
    ("wide_name", "close_name"),
    [
        ("holidays/101400.jpg", "holidays/101401.jpg"),
        ("oxford/jpg/christ_church_000985.jpg", "oxford/jpg/christ_church_000986.jpg"),
    ],
)
def test_real_closer_shot_is_related_and_crop_is_copy(
    real_data_directory, tmp_path, wide_name, close_name
):
    wide_path, close_path = (
        real_data_directory / "test" / name for name in (wide_name, close_name)
    )
    with Image.open(wide_path) as wide_shot:
        width, height = wide_shot.size
        crop = wide_shot.crop((0.3 * width, 0.35 * height, 0.75 * width, 0.8 * height))
    crop.save(tmp_path / "crop.jpg", quality=80)

    assert compare(close_path, wide_path).verdict == "related"
    assert compare(tmp_path / "crop.jpg", wide_path).verdict == "copy"


@pytest.mark.parametrize("size", [(8, 8), (600, 9), (480, 360)])
@pytest.mark.parametrize("level", [0, 255])
def test_blank_images_have_finite_features(size, level):
    picture = make_picture(np.full((size[1], size[0], 3), level, np.uint8))

    evidence = classify_photo_pair(Registration(np.eye(3), picture, picture))

    assert np.isfinite(list(evidence.features.values())).all()
    assert evidence.alterations == ()


def test_shared_region_is_figure_in_both_images():
    composite = blend_ellipse(generate_image(8), np.roll(generate_image(5), 100, axis=1), THIRD_BOX)
    shift = np.array([[1.0, 0, -100], [0, 1, 0], [0, 0, 1]])
    target = make_picture(generate_image(5))

    region = locate_shared_region(Registration(shift, make_picture(composite), target))

    assert overlap(region.in_query, THIRD_BOX) > 0.8
    assert overlap(region.in_match, THIRD_BOX._replace(x=80)) > 0.8
    assert (
        locate_shared_region(Registration(shift, make_picture(generate_image(8)), target)) is None
    )


def test_original_of_photo_with_replaced_subject_is_verified_below_threshold(library, tmp_path):
    retouched = blend_ellipse(generate_image(5), generate_image(6), Box(60, 40, 360, 280))
    query = load_query_clip(
        save_image(tmp_path / "q.jpg", retouched), FULL_SPAN, library.pipeline.recipe
    )
    unreachable_thresholds = SimilarityThresholds(2, 2, 2, 2)
    pipeline = replace(library.pipeline, thresholds=unreachable_thresholds)

    candidates = pipeline.retrieve_candidates(query, SearchRequest())

    promoted = {candidate.files[0].path.name for candidate in candidates if candidate.margin >= 0}
    assert promoted == {"5.jpg", "6.jpg"}
