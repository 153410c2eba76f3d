//! Frames and resizing through the Rust API. The Python tests check the values against other libraries.

use strideview::{
    Array, Batch, DType, ErrorKind, Fit, Frame, Layout, Like, Matrix, Method, Order, Resize,
    Result, SliceView, SliceViewMut, View,
};

#[test]
fn borrowed_planes_resize_as_views_do() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let bytes = Vec::from_iter((0..120 * 90 * 3 / 2).map(|_| rng.u8(..)));
    let nv12 = Frame::new("nv12".parse()?).matrix(Matrix::Bt709);
    let planes = View::from_vec(bytes.clone(), &[bytes.len()])?.planes(
        "nv12".parse()?,
        [120, 90],
        &[],
        &[],
    )?;
    let lent = planes.iter().map(|plane| SliceView::new(&bytes, plane.layout().clone()));
    let crop = [(3..80).into(), (7..).into()];
    let lent = nv12.borrowed(&lent.collect::<Result<Vec<_>>>()?)?.index(&crop)?;
    let frame = nv12.encoded(&planes)?.index(&crop)?;
    let (gains, zero) = ([1.0_f32, 2.0, 3.0], 0_f32);
    let (scale, bias) = (View::from_vec(gains.to_vec(), &[3])?, View::from_vec(vec![zero], &[])?);

    for (like, method) in [
        (Like::Pillow, Method::Lanczos),
        (Like::Torch, Method::Nearest),
        (Like::OpenCv, Method::Bilinear),
    ] {
        let resize = Resize::to([50, 40])
            .like(like)
            .method(method)
            .fit(Fit::Contain)
            .fill(&[9.0])
            .channels_first(true);
        let batch = Batch::new().dtype(DType::of::<f32>()).scale(&scale, &bias);
        let expected = batch.resize(&frame.copy(Order::C)?, &resize)?.to_vec::<f32>()?;
        assert_eq!([expected[0], expected[2000], expected[4000]], [9.0, 18.0, 27.0]);
        assert_eq!(batch.resize_all([&frame], &resize)?.to_vec::<f32>()?, expected);

        let (mut out, scale) = (vec![0_f32; 6000], SliceView::new(&gains, scale.layout().clone())?);
        let mut dst = SliceViewMut::new(&mut out, Layout::contiguous(&[3, 50, 40], 4, Order::C)?)?;
        dst.resize_scaled_from(&lent, &resize, &scale, &SliceView::scalar(&zero))?;
        assert_eq!(
            dst.resize_from(&lent, &Resize::to([5, 5])).unwrap_err().kind(),
            ErrorKind::Layout
        );
        assert_eq!(out, expected);
    }
    Ok(())
}

#[test]
fn strides_give_rgb_where_they_can_and_yuv_needs_a_matrix() -> Result<()> {
    let pixel = [View::from_vec(vec![1_u8, 2, 3, 4], &[1, 1, 4])?];
    let Array::View(rgb) = Frame::new("bgra".parse()?).rgb(&pixel)? else {
        panic!("it was encoded")
    };
    assert_eq!(rgb.to_vec::<u8>()?, [3, 2, 1]);
    assert!(Frame::new("vuya".parse()?).rgb(&pixel).unwrap_err().to_string().contains("matrix"));
    Ok(())
}
