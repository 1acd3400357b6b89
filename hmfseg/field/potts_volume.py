"""`PottsVolume` is the name that the manual gives `PottsEnsemble` on a grid of three axes."""

from hmfseg.field.potts import PottsEnsemble

PottsVolume = PottsEnsemble
