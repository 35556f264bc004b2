from benchmarks.invariance import LOSSY_TRANSFORMS, TRANSFORMS, measure_invariance
from strokewise import Recognizer, read_sketches


def test_predictions_are_invariant_to_recording_transforms(real_data_directory):
    recognizer, sketches = (
        Recognizer.load(),
        list(read_sketches(real_data_directory / "quickdraw/validation")),
    )
    file_transforms = [name for name in TRANSFORMS if name.startswith("Saved")]
    # Writing a file per drawing is slow, so these use a subsample.
    results = measure_invariance(recognizer, sketches[::10], file_transforms)
    results |= measure_invariance(recognizer, sketches, TRANSFORMS.keys() - file_transforms)

    assert {
        name: result for name, result in results.items() if abs(result.accuracy_change) >= 0.005
    } == {}
    assert {name: result for name, result in results.items() if result.same_label < 0.97} == {}


def test_dense_drawings_survive_pixel_steps_and_noise(real_data_directory):
    sketches = list(read_sketches(real_data_directory / "quickdraw/validation"))[::10]
    dense_sketches = list(map(TRANSFORMS["Ten times the points"], sketches))
    results = measure_invariance(Recognizer.load(), dense_sketches, LOSSY_TRANSFORMS)
    assert {name: result for name, result in results.items() if result.accuracy_change < -0.1} == {}
