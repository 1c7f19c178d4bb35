//! A systematic Cauchy Reed-Solomon block code: any k symbols mend any k lost datagrams.
//!
//! A source symbol is a datagram's length in two bytes, the datagram, then zeros. Its column is its
//! packet number less the block's base.

use super::field::{inverse, multiply, multiply_add};

/// Every square submatrix of a Cauchy matrix can be inverted, which is the whole guarantee.
fn coefficient(row: u8, column: u8) -> u8 {
    inverse((0x80 | row) ^ column)
}

/// The length of the symbols over a block whose longest datagram has this length.
pub(super) fn symbol_len(datagram_len: usize) -> usize {
    2 + datagram_len
}

/// Adds a datagram's term to the symbol of `row`, or takes it out again: the two are the same.
/// `None` if the datagram is too long for the symbol.
pub(super) fn accumulate(symbol: &mut [u8], row: u8, column: u8, datagram: &[u8]) -> Option<()> {
    let factor = coefficient(row, column);
    let (len, body) = symbol.split_at_mut_checked(2)?;
    multiply_add(len, &u16::try_from(datagram.len()).ok()?.to_be_bytes(), factor);
    multiply_add(body.get_mut(..datagram.len())?, datagram, factor);
    Some(())
}

/// Rebuilds the datagrams of `columns` from as many symbols, of distinct rows and equal length,
/// from which all other terms have been taken out.
pub(super) fn solve(columns: &[u8], symbols: Vec<(u8, Vec<u8>)>) -> Option<Vec<Vec<u8>>> {
    let mut equations: Vec<(Vec<u8>, Vec<u8>)> = symbols
        .into_iter()
        .map(|(row, symbol)| {
            (columns.iter().map(|&column| coefficient(row, column)).collect(), symbol)
        })
        .collect();
    // Gauss-Jordan elimination. No pivot is zero, since every leading minor is a Cauchy matrix.
    for index in 0..columns.len() {
        let (above, rest) = equations.split_at_mut(index);
        let (pivot, below) = rest.split_first_mut()?;
        let scale = inverse(pivot.0[index]);
        for other in above.iter_mut().chain(below) {
            let factor = multiply(other.0[index], scale);
            multiply_add(&mut other.0, &pivot.0, factor);
            multiply_add(&mut other.1, &pivot.1, factor);
        }
    }
    let datagram = |(index, (factors, symbol)): (usize, (Vec<u8>, Vec<u8>))| {
        let mut source = vec![0; symbol.len()];
        multiply_add(&mut source, &symbol, inverse(*factors.get(index)?));
        let (len, body) = source.split_first_chunk()?;
        body.get(..usize::from(u16::from_be_bytes(*len))).map(<[u8]>::to_vec)
    };
    equations.into_iter().enumerate().map(datagram).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_k_symbols_mend_any_k_losses(
            block in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..70), 104),
            lost in subsequence((0..104u8).collect::<Vec<_>>(), 1..40),
            rows in Just((0..128u8).collect::<Vec<_>>()).prop_shuffle(),
        ) {
            let symbols = rows[..lost.len()].iter().map(|&row| {
                let mut symbol = vec![0; symbol_len(70)];
                let arrived = (0..104).filter(|column| !lost.contains(column));
                for column in (0..104).chain(arrived) {
                    accumulate(&mut symbol, row, column, &block[usize::from(column)]).unwrap();
                }
                (row, symbol)
            });
            let expected = lost.iter().map(|&column| block[usize::from(column)].clone()).collect();
            prop_assert_eq!(solve(&lost, symbols.collect()), Some(expected));
        }
    }
}
