"""Operations on a whole library: check and repair, merge, adapt and export."""
