//! The processor's division, in place of the steps that a switch takes for it. Those then have no use, and are dropped.

use cranelift_codegen::ir::InstBuilder;
use ethnum::U256;
use p4cep_ir::pipeline::Expr;

use super::codegen::Codegen;
use super::numbers::Number;

/// None unless the value is one of the pipeline's quotients, of at most 256 bits.
pub(crate) fn quotient(code: &mut Codegen, value: &Expr) -> Option<Number> {
    let (_, operands) = code.pipeline.quotients.iter().find(|(known, _)| known == value)?;
    let width = operands[0].width.max(operands[1].width);
    if width > 256 {
        return None;
    } else if width <= 64 {
        let ([dividend, divisor], one) = (operands.each_ref().map(|operand| code.scalar(operand)), code.word(1));
        let divisor = code.builder.ins().umax(divisor, one);
        return Some(vec![Some(code.builder.ins().udiv(dividend, divisor))]);
    }
    let words = operands.iter().flat_map(|operand| code.number(&operand.to(256))).collect();
    let place = code.spill(&words, 0);
    code.call(divide as *const u8, &[place]);
    Some(code.load(place, 0, value.width))
}

/// Called by generated code, with the dividend and the divisor. The quotient replaces the first.
extern "C" fn divide(numbers: &mut [[u64; 4]; 2]) -> u64 {
    let half = |low, high| u128::from(high) << 64 | u128::from(low);
    let whole = |[a, b, c, d]: [u64; 4]| U256::from_words(half(c, d), half(a, b));
    let (high, low) = whole(numbers[0]).checked_div(whole(numbers[1])).unwrap_or_default().into_words();
    numbers[0] = [low as u64, (low >> 64) as u64, high as u64, (high >> 64) as u64];
    0
}
