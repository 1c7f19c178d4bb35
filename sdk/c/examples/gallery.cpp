// gallery CA_FILE URL...: fetches all the URLs at once, and prints a line as each one ends.

#include <fstream>
#include <fulmar.hpp>
#include <iostream>
#include <sstream>

class Picture : public fulmar::ResponseDelegate {
public:
    explicit Picture(std::string url) : url_(std::move(url)) {}

    std::promise<bool> loaded;

private:
    void on_response(const fulmar::Call &, const fulmar::Response &response) override {
        status_ = response.status;
    }

    void on_data(const fulmar::Call &, std::string_view bytes) override { size_ += bytes.size(); }

    void on_done(const fulmar::Call &, const fulmar::Outcome &outcome) override {
        std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start_;
        std::cout << url_ << ": " << status_ << ", " << size_ << " bytes over "
                  << fulmar_protocol_name(outcome.protocol) << " in " << took.count() << " ms\n";
        loaded.set_value(true);
    }

    void on_failed(const fulmar::Call &, const fulmar::Outcome &outcome) override {
        std::cerr << url_ << ": " << outcome.message << '\n';
        loaded.set_value(false);
    }

    std::string url_;
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
    int status_ = 0;
    size_t size_ = 0;
};

int main(int argc, char **argv) try {
    if (argc < 3) throw std::invalid_argument("usage: gallery CA_FILE URL...");
    std::ostringstream roots;
    if (!(roots << std::ifstream(argv[1], std::ios::binary).rdbuf()))
        throw std::invalid_argument(std::string("cannot read ") + argv[1]);

    fulmar::Params params;
    params.mode =
        fulmar_has_feature(FULMAR_FEATURE_TCP) ? FULMAR_MODE_HTTP3 : FULMAR_MODE_HTTP3_ONLY;
    params.roots = roots.str();
    fulmar::Client client{fulmar::Context(params)};

    std::vector<std::pair<std::future<bool>, fulmar::Transfer>> loading;
    for (int i = 2; i < argc; i++) {
        auto picture = std::make_shared<Picture>(argv[i]);
        auto loaded = picture->loaded.get_future();
        loading.emplace_back(std::move(loaded), client.send({argv[i]}, picture));
    }
    bool all = true;
    for (auto &load : loading) all &= load.first.get();
    return all ? 0 : 1;
} catch (const std::exception &error) {
    std::cerr << "gallery: " << error.what() << '\n';
    return 2;
}
