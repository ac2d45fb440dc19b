"""Parses container image references, and reads which other images a namespace allows beside the engine."""

from collections.abc import Mapping

from catalogctl.cluster.namespace_labels import GROUP
from catalogctl.model.value import Value

# This annotation of a namespace lists images, separated by commas or white space.
OTHER_IMAGES = f"{GROUP}/other-images"


class Image(Value):
    repository: str
    tag: str
    digest: str

    @classmethod
    def parse(cls, text: str) -> "Image":
        name, _, digest = text.partition("@")
        # A colon before the last slash belongs to the host.
        repository, colon, tag = name.rpartition(":")
        return cls(repository, tag, digest) if colon and "/" not in tag else cls(name, "", digest)

    def covers(self, other: "Image") -> bool:
        """Returns whether allowing this image allows `other`.

        A bare repository covers all of its images. A tag beside a digest is ignored, as it is in a pull.
        """
        if self.repository != other.repository:
            return False
        if self.digest:
            return self.digest == other.digest
        return not self.tag or (self.tag == other.tag and not other.digest)


def other_images(namespace_annotations: Mapping[str, str] | None) -> list[Image]:
    listed = (namespace_annotations or {}).get(OTHER_IMAGES, "")
    return [Image.parse(text) for text in listed.replace(",", " ").split()]
