"""The clean case, and writers for the forms that users bring it in. They use other libraries than the readers do."""

from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

SHAPE = (40, 48, 24)
AFFINE = np.array([[0.8, 0, 0, -12], [0, 1.1, 0, 30], [0, 0, 2.5, 7], [0, 0, 0, 1]])
LPS = np.diag([-1.0, -1, 1, 1])


def clean(seed=0):
    """Seeded noise with two off-centre structures of unequal size, so that no flip or swap goes unnoticed."""
    labels = np.zeros(SHAPE, np.uint8)
    labels[5:17, 8:22, 4:11] = 1
    labels[24:32, 30:38, 14:19] = 2
    image = np.random.default_rng(seed).normal(200, 25, SHAPE) + np.choose(labels, [0, 300, -120])
    return image.round().astype(np.int16), labels


IMAGE, LABELS = clean()


def rotated(degrees, axis="x", affine=AFFINE):
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler(axis, degrees, degrees=True).as_matrix()
    return turn @ affine


def shifted(offset, affine=AFFINE):
    return affine @ nib.affines.from_matvec(np.eye(3), offset)


def reoriented(voxels, order, signs, affine=AFFINE):
    image = nib.Nifti1Image(voxels, affine).as_reoriented(np.column_stack([order, signs]))
    return np.asarray(image.dataobj), image.affine


def made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def nifti(path, voxels=IMAGE, affine=AFFINE, kind=nib.Nifti1Image, edit=None, header=None):
    image = kind(voxels, affine, header, dtype=voxels.dtype)
    if edit:
        edit(image)
    nib.save(image, made(path))
    return Path(path)


def patched_nifti(path, voxels=IMAGE, **fields):
    """With header fields that nibabel would not let pass."""
    content = nifti(path, voxels).read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def to_itk(voxels, affine=AFFINE):
    image = sitk.GetImageFromArray(voxels.T if voxels.ndim == 3 else voxels.transpose(2, 1, 0, 3), voxels.ndim == 4)
    lps, spacing = LPS @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    return image


def itk(path, voxels=IMAGE, affine=AFFINE, compress=False, **metadata):
    image = to_itk(voxels, affine)
    for key, value in metadata.items():
        image.SetMetaData(key, str(value))
    sitk.WriteImage(image, str(made(path)), compress)
    return Path(path)


def raw_nrrd(path, voxels=IMAGE, space="right-anterior-superior", affine=AFFINE):
    vectors = " ".join("({},{},{})".format(*column) for column in affine[:3, :3].T)
    header = (
        f"NRRD0004\ntype: {voxels.dtype.name}\ndimension: 3\nsizes: {' '.join(map(str, voxels.shape))}\n"
        f"space: {space}\nspace directions: {vectors}\nendian: little\nencoding: raw\n"
        "space origin: ({},{},{})\n\n".format(*affine[:3, 3])
    )
    made(path).write_bytes(header.encode() + voxels.tobytes("F"))
    return path


def slicer(path, voxels, segments, affine=AFFINE):
    """`segments` are (name, value, layer)."""
    fields = {
        f"Segment{number}_{key}": value
        for number, segment in enumerate(segments)
        for key, value in zip(("Name", "LabelValue", "Layer"), segment, strict=True)
    }
    return itk(path, voxels.astype(np.uint8), affine, True, **fields)


def hdf5(path, **arrays):
    with h5py.File(made(path), "w") as file:
        for name, values in arrays.items():
            file[name] = values
    return path


def dicom(folder, voxels=IMAGE, affine=AFFINE, edit=None, name="{}.dcm".format, number=1):
    """One file for each slice along the last axis. `edit(dataset, index)` may change a slice, or drop it by False."""
    lps, spacing = LPS @ affine, np.linalg.norm(affine[:3, :3], axis=0)
    series, study, frame = generate_uid(), generate_uid(), generate_uid()
    for index in range(voxels.shape[2]):
        one = Dataset()
        one.file_meta = FileMetaDataset()
        one.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        one.SOPClassUID, one.SOPInstanceUID, one.Modality = CTImageStorage, generate_uid(), "CT"
        one.SeriesInstanceUID, one.StudyInstanceUID, one.FrameOfReferenceUID = series, study, frame
        one.PatientName, one.PatientID, one.PatientBirthDate = "Phantom^Private", "PRIVATE-123", "19700101"
        one.PatientSex = one.StudyID = one.StudyDate = one.StudyTime = one.AccessionNumber = ""
        one.SeriesNumber, one.InstanceNumber, one.SliceThickness = number, index + 1, 2.5
        one.ImagePositionPatient = (lps @ [0, 0, index, 1])[:3].round(6).tolist()
        one.ImageOrientationPatient = (lps[:3, :2] / spacing[:2]).T.ravel().round(6).tolist()
        one.PixelSpacing = spacing[[1, 0]].round(6).tolist()
        one.set_pixel_data(np.ascontiguousarray(voxels[:, :, index].T), "MONOCHROME2", 16, generate_instance_uid=False)
        if edit is None or edit(one, index) is not False:
            one.save_as(made(folder / name(index)), enforce_file_format=True)
    return folder


def dicom_seg(path, series, labels=LABELS, names=("big", "small")):
    import highdicom as hd
    from pydicom.sr.codedict import codes

    slices = sorted((pydicom.dcmread(file) for file in series.glob("*.dcm")), key=lambda one: one.InstanceNumber)
    tissue = codes.SCT.Tissue
    segments = [hd.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate(names, 1)]
    arguments = (slices, labels.T, "BINARY", segments, hd.UID(), 2, hd.UID(), 1, "test", "test", "1", "1")
    hd.seg.Segmentation(*arguments).save_as(made(path))
    return path


def rtstruct(path, boxes):
    """`boxes` maps a name to boxes of voxels, each (low, high); a box inside another is a hole."""
    one = Dataset()
    one.file_meta = FileMetaDataset()
    one.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    one.SOPClassUID, one.SOPInstanceUID, one.Modality = pydicom.uid.RTStructureSetStorage, generate_uid(), "RTSTRUCT"
    one.StructureSetROISequence, one.ROIContourSequence = [], []
    for number, (name, parts) in enumerate(boxes.items(), 1):
        roi, outline = Dataset(), Dataset()
        roi.ROINumber, roi.ROIName, outline.ReferencedROINumber, outline.ContourSequence = number, name, number, []
        for (x0, y0, z0), (x1, y1, z1) in parts:
            for z in range(z0, z1):
                corners = [(x - 0.5, y - 0.5, z, 1) for x, y in ((x0, y0), (x1, y0), (x1, y1), (x0, y1))]
                contour = Dataset()
                contour.ContourGeometricType = "CLOSED_PLANAR"
                contour.ContourData = (corners @ (LPS @ AFFINE).T)[:, :3].round(4).ravel().tolist()
                outline.ContourSequence.append(contour)
        one.StructureSetROISequence.append(roi)
        one.ROIContourSequence.append(outline)
    one.save_as(made(path), enforce_file_format=True)
    return path


def damaged(path, change):
    path.write_bytes(change(path.read_bytes()))
    return path


def plain_cohort(root, labelled=2, unlabelled=1, labels=None, names=None):
    """`labels` maps a case's number to its own mask."""
    for number in range(labelled + unlabelled):
        name = f"{names[number] if names else f'case{number}'}.nii.gz"
        nifti(root / "images" / name, clean(number)[0])
        if number < labelled:
            nifti(root / "labels" / name, (labels or {}).get(number, LABELS))
    return root


def on_clean_grid(voxels, affine, reference=AFFINE):
    """The values at the clean case's world positions, looked up one by one."""
    mapping = np.linalg.inv(affine) @ reference
    exact = nib.affines.apply_affine(mapping, np.moveaxis(np.indices(SHAPE), 0, -1))
    assert np.abs(exact - exact.round()).max() < 0.05
    assert exact.min() > -0.5
    return voxels[tuple(np.moveaxis(exact.round().astype(int), -1, 0))]
