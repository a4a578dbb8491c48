//! Distances on the Earth, taken as a sphere of its mean radius.

pub const EARTH_RADIUS_M: f64 = 6_371_008.8;

/// A place, in degrees.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    latitude: f64,
    longitude: f64,
}

impl Point {
    /// Longitudes go up to 360, since some sources count them eastward only.
    pub fn new(latitude: f64, longitude: f64) -> Option<Self> {
        (latitude.abs() <= 90.0 && longitude.abs() <= 360.0).then_some(Self { latitude, longitude })
    }

    /// By the haversine formula.
    pub fn distance_m(self, other: Self) -> f64 {
        let half_sine = |degrees: f64| (degrees.to_radians() / 2.0).sin().powi(2);
        let cosines = self.latitude.to_radians().cos() * other.latitude.to_radians().cos();
        let haversine = half_sine(other.latitude - self.latitude)
            + cosines * half_sine(other.longitude - self.longitude);
        2.0 * EARTH_RADIUS_M * haversine.clamp(0.0, 1.0).sqrt().asin()
    }

    /// The place on a sphere of radius 1, where poles and the date line are nothing special.
    pub fn unit_vector(self) -> [f64; 3] {
        let (up, outward) = self.latitude.to_radians().sin_cos();
        let (east, greenwich) = self.longitude.to_radians().sin_cos();
        [outward * greenwich, outward * east, up]
    }
}
