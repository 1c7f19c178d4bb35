// swift-tools-version: 5.9
// scripts/build-apple makes the XCFramework.
import PackageDescription

let package = Package(
    name: "Fulmar",
    platforms: [.iOS(.v15), .macOS(.v12)],
    products: [.library(name: "Fulmar", targets: ["Fulmar"])],
    targets: [.binaryTarget(name: "Fulmar", path: "Fulmar.xcframework")]
)
